"""The machine with no build: GPUs, RAM, and everyone's live runs."""

from textual.geometry import Region

from tui.console.panes.gpus import GpusPane
from tui.console.panes.live_runs import LiveRunsPane
from tui.console.panes.ram import RamPane
from tui.console.screens import layout
from tui.console.screens.header import title_row
from tui.console.screens.machine import MachineScreen
from tui.console.view_state import ViewState
from tui.console.widgets.dialogs import notify
from tui.console.widgets.line import Line, joined
from tui.runs.catalog import list_runs
from tui.runs.public import PublicRun, list_public


class TopScreen(MachineScreen):
    def __init__(self) -> None:
        view = ViewState()
        self._runs = LiveRunsPane(view, self._open)
        super().__init__(view, [GpusPane(view), RamPane(view)], [self._runs], "gpus")

    def header_rows(self, width: int) -> list[Line]:
        about = joined([Line("top", "bold"), self.view.machine.host])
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
            notify(self, f"That run's log and controls are private to {public.owner}.")
