"""Every user's live runs, from their public summaries."""

from collections.abc import Callable

from tui.base.text import format_duration, format_size
from tui.console import charts
from tui.console.actions import keys
from tui.console.canvas import ListPane
from tui.console.line import Line
from tui.console.look import mark, state_ink
from tui.runs.public import PublicRun


class LiveRunsPane(ListPane):
    label, key = "Live runs", "0"

    def __init__(self, open_run: Callable[[PublicRun], object]) -> None:
        super().__init__("runs")
        self.runs: list[PublicRun] = []
        self._open_run = open_run

    def count(self) -> int:
        return len(self.runs)

    def above(self, width: int, height: int) -> list[Line]:
        if not self.runs:
            return [Line("Nobody is building with Stoker on this machine.", "muted")]
        head = Line("  ").left("OWNER", 11).left("RECIPE", 12).left("STAGE", _bar(width) + 15)
        return [
            head.right("JOBS", 8)
            .right("HELD", 6)
            .right("MEMORY", 9)
            .right("TIME", 8)
            .tinted("muted")
        ]

    def item(self, index: int, width: int, *, selected: bool) -> list[Line]:
        run = self.runs[index]
        row = mark(run.state).left(run.owner, 11, "bold").left(run.recipe, 12)
        row.left("paused" if run.state == "paused" else run.stage, 10)
        row.extend(charts.bar(run.progress or 0, _bar(width), state_ink(run.state)))
        row.right("" if run.progress is None else f"{int(run.progress * 100)}%", 5)
        row.right(f"{run.jobs_running}/{run.jobs_limit}", 8).right(str(run.jobs_held), 6, "muted")
        row.right("remote" if run.remote else format_size(run.memory_bytes), 9)
        row.right(format_duration(run.elapsed_s), 8, "muted")
        return [row.add(f"  {run.runtime}  {run.id}" * (width > 120), "muted")]

    def choose(self) -> None:
        if self.runs:
            self._open_run(self.runs[self.cursor])

    def hint(self) -> Line:
        return keys(enter="open") if self.active and self.runs else Line()


def _bar(width: int) -> int:
    return max(0, min(20, width - 72))
