"""The machine with no build: GPUs, RAM, and everyone's live runs."""

from textual.geometry import Region

from tui.console import layout
from tui.console.boards.machine import MachineBoard
from tui.console.dialogs import tell
from tui.console.header import Header, title_row
from tui.console.line import Line, joined
from tui.console.panes.gpus import GpusPane
from tui.console.panes.live_runs import LiveRunsPane
from tui.console.panes.ram import RamPane
from tui.console.scene import Scene
from tui.runs.catalog import list_runs
from tui.runs.public import PublicRun, list_public


class TopBoard(MachineBoard):
    def __init__(self) -> None:
        self.scene = Scene()
        self._runs = LiveRunsPane(self._open)
        panes = [GpusPane(self.scene), RamPane(self.scene)]
        super().__init__(Header(self._header_rows), panes, [self._runs], "gpus")

    def _header_rows(self, width: int) -> list[Line]:
        about = joined([Line("top", "bold"), self.scene.machine.host])
        every = Line(f"every {self.console_app.preferences.interval_s:g}s", "muted")
        return [title_row(about, every, width)]

    def places(self, area: Region, active: str) -> layout.Places:
        return layout.top_places(area, active, self.gpu_count, len(self._runs.runs))

    def poll(self) -> bool:
        if changed := self.poll_machine():
            before, self._runs.runs = self._runs.runs, list_public()
            if len(before) != len(self._runs.runs):
                self.place_panes()
            self._runs.redraw()
            self.header.redraw()
        return changed

    def _open(self, public: PublicRun) -> None:
        if own := next((run for run in list_runs() if run.id == public.id), None):
            self.console_app.open_run(own)
        else:
            tell(self, f"That run's log and controls are private to {public.owner}.")
