"""The user's own runs, to open one."""

import time
from collections.abc import Callable

from tui.base.errors import StokerError
from tui.base.text import format_duration
from tui.console.actions import keys
from tui.console.canvas import ListPane
from tui.console.header import short_path
from tui.console.line import Line, elide
from tui.console.look import mark, state_ink
from tui.runs.catalog import list_runs
from tui.runs.folder import RunFolder


class PickerPane(ListPane):
    label = "Your runs"

    def __init__(self, open_run: Callable[[RunFolder], object]) -> None:
        super().__init__("picker")
        self._open_run = open_run
        self._runs = list_runs()
        self._read: dict[tuple[int, int], Line] = {}

    def count(self) -> int:
        return len(self._runs)

    def above(self, width: int, height: int) -> list[Line]:
        return [] if self._runs else [Line("You have no runs yet. `stoker demo` makes one.")]

    def item(self, index: int, width: int, *, selected: bool) -> list[Line]:
        """Only the runs that can come into view are read."""
        if min(abs(index - self.cursor), abs(index - self._top)) > self.page_rows:
            return [Line()]
        if (index, width) not in self._read:
            self._read[index, width] = _row(self._runs[index], width)
        return [self._read[index, width]]

    def choose(self) -> None:
        if self._runs:
            self._open_run(self._runs[self.cursor])

    def summary(self) -> Line:
        return Line(f"{len(self._runs):,}", "muted")

    def hint(self) -> Line:
        return keys(enter="open", esc="close")


def _row(run: RunFolder, width: int) -> Line:
    try:
        state = run.state()
    except StokerError as error:
        return mark("skip").add(error.cause, "muted")
    row = mark(state.state).left(state.state, 12, state_ink(state.state))
    row.left(run.id, 20 if width > 100 else 0, "muted")
    row.left(time.strftime("%b %d %H:%M", time.localtime(state.started)), 14, "muted")
    row.left(state.recipe, 12, "bold").left(f" {state.stage or ''}", 10)
    row.right(format_duration(state.elapsed_s), 7).add("  ")
    return row.add(elide(short_path(state.source), width - row.width), "muted")
