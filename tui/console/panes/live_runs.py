"""Every user's live runs, from their public summaries."""

from collections.abc import Callable

from tui.base.text import format_duration, format_size
from tui.console.view_state import ViewState
from tui.console.widgets import charts
from tui.console.widgets.hints import key_hint
from tui.console.widgets.line import Line
from tui.console.widgets.pane import ListPane
from tui.console.widgets.theme import mark, state_style
from tui.runs.public import PublicRun


class LiveRunsPane(ListPane[PublicRun]):
    pane_id, label = "runs", "Live runs"
    empty_text = "Nobody is building with Stoker on this machine."

    def __init__(self, view: ViewState, open_run: Callable[[PublicRun], object]) -> None:
        super().__init__(view)
        self.runs: list[PublicRun] = []
        self._open_run = open_run

    @property
    def items(self) -> list[PublicRun]:
        return self.runs

    def rows_above(self, width: int, height: int) -> list[Line]:
        head = Line("  ").left("OWNER", 11).left("RECIPE", 12).left("STAGE", _bar_width(width) + 15)
        head.right("JOBS", 8).right("HELD", 6).right("MEMORY", 9).right("TIME", 8)
        return [head.with_role("muted")] if self.runs else []

    def item_rows(self, run: PublicRun, width: int, /, *, selected: bool) -> list[Line]:
        row = mark(run.state).left(run.owner, 11, "bold").left(run.recipe, 12)
        row.left("paused" if run.state == "paused" else run.stage, 10)
        row.extend(charts.bar(run.progress or 0, _bar_width(width), state_style(run.state)))
        row.right("" if run.progress is None else f"{int(run.progress * 100)}%", 5)
        row.right(f"{run.jobs_running}/{run.jobs_limit}", 8).right(str(run.jobs_held), 6, "muted")
        row.right("remote" if run.remote else format_size(run.memory_bytes), 9)
        row.right(format_duration(run.elapsed_s), 8, "muted")
        return [row.add(f"  {run.runtime}  {run.id}" if width > 120 else "", "muted")]

    def choose(self) -> None:
        if self.current:
            self._open_run(self.current)

    def hint(self) -> Line:
        return key_hint("enter", "open") if self.active and self.runs else Line()


def _bar_width(width: int) -> int:
    return max(0, min(20, width - 72))
