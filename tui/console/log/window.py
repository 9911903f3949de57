"""Which rows of a log are in view, and where the cursor is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tui.console.log.file import LogFile


class LineSource(Protocol):
    """A way to step through a file: by every line, or by some."""

    def after(self, offset: int) -> int | None: ...

    def before(self, offset: int) -> int | None: ...


class LogRow(NamedTuple):
    offset: int
    # Above 0 for the later rows of a wrapped line.
    part: int = 0


class LogWindow:
    def __init__(self, file: LogFile, parts_of: Callable[[int], int]) -> None:
        self._file = file
        self._parts_of = parts_of
        self.lines: LineSource = file
        self.height = 1
        # None follows the end of the file.
        self.cursor: LogRow | None = None
        self._top = LogRow(0)
        # After a jump the view is placed again whenever its height changes, until the user moves.
        self._jumped = False

    def _step(self, row: LogRow, direction: int) -> LogRow | None:
        if 0 <= row.part + direction < self._parts_of(row.offset):
            return LogRow(row.offset, row.part + direction)
        if direction > 0:
            return None if (offset := self.lines.after(row.offset)) is None else LogRow(offset)
        return self._last_before(row.offset)

    def _last_before(self, offset: int) -> LogRow | None:
        found = self.lines.before(offset)
        return None if found is None else LogRow(found, self._parts_of(found) - 1)

    def _walk(self, row: LogRow, steps: int) -> list[LogRow]:
        """`row`, and up to `steps` more in their direction."""
        rows = [row]
        while len(rows) <= abs(steps) and (beside := self._step(rows[-1], 1 if steps > 0 else -1)):
            rows.append(beside)
        return rows

    def _nearest_row(self, row: LogRow, last: LogRow) -> LogRow:
        """The nearest row that exists, since the filter or the width may have changed."""
        offset = self.lines.after(row.offset - 1)
        if offset is None:
            return last
        return LogRow(offset, min(row.part, self._parts_of(offset) - 1))

    def rows(self) -> list[LogRow]:
        last = self._last_before(self._file.size)
        if last is None:
            return []
        if self.cursor is None:
            rows = self._walk(last, 1 - self.height)[::-1]
        else:
            self.cursor = self._nearest_row(self.cursor, last)
            if self._jumped:
                self._top = self._walk(self.cursor, -(self.height // 3))[-1]
            rows = self._walk(min(self._nearest_row(self._top, last), self.cursor), self.height - 1)
            if self.cursor > rows[-1] or len(rows) < self.height:
                rows = self._walk(max(self.cursor, rows[-1]), 1 - self.height)[::-1]
        self._top = rows[0]
        return rows

    def move(self, steps: int, *, with_view: bool = False) -> None:
        """Going down past the last row follows the file again."""
        if not (rows := self.rows()) or (self.cursor is None and steps > 0):
            return
        origin = self.cursor or rows[-1]
        reached = self._walk(origin, steps)[-1]
        if with_view:
            self._top = self._walk(self._top, steps)[-1]
        self.put_cursor(None if steps > 0 and reached == origin else reached)

    def jump(self, offset: int) -> None:
        """Put the cursor on the line that holds `offset`, with some context above it."""
        if 0 <= offset < self._file.size:
            self.cursor, self._jumped = LogRow(self._file.line_start(offset)), True

    def put_cursor(self, row: LogRow | None) -> None:
        self.cursor, self._jumped = row, False

    def stop_following(self) -> None:
        if self.cursor is None and (rows := self.rows()):
            self.put_cursor(rows[-1])
