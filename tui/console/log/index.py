"""How many lines and errors come before each block: 16 bytes for every 64 KiB of log."""

import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable

from tui.console.log.file import LogBlock, LogFile

# Gives the start of each wanted line, counted from the start of the data.
Finder = Callable[[bytes], list[int]]

_KEPT_BLOCKS = 256


class LogIndex:
    """Built in short steps. As a `LineSource`, it visits only the error lines."""

    def __init__(self, file: LogFile, find_errors: Finder) -> None:
        self._file = file
        self._find_errors = find_errors
        self._lines_before = array("Q", [0])
        self._errors_before = array("Q", [0])
        self._errors: dict[tuple[int, int], list[int]] = {}

    @property
    def _reached(self) -> int:
        """The first block that has not been counted. The last is never counted, as it may grow."""
        return len(self._lines_before) - 1

    @property
    def is_complete(self) -> bool:
        return self._reached >= self._file.last_block

    @property
    def fraction(self) -> float:
        return 1 if self.is_complete else self._reached / self._file.last_block

    def extend(self, budget_s: float) -> None:
        deadline = time.monotonic() + budget_s
        while not self.is_complete:
            data = self._file.read_block(self._reached).data
            self._lines_before.append(self._lines_before[-1] + data.count(b"\n"))
            self._errors_before.append(self._errors_before[-1] + len(self._find_errors(data)))
            if time.monotonic() >= deadline:
                return

    def errors_in(self, block: LogBlock) -> list[int]:
        key = (block.start, block.end)
        if key not in self._errors:
            if len(self._errors) >= _KEPT_BLOCKS:
                del self._errors[next(iter(self._errors))]
            self._errors[key] = [block.start + at for at in self._find_errors(block.data)]
        return self._errors[key]

    def _errors_of(self, number: int) -> list[int]:
        return self.errors_in(self._file.block(number))

    @property
    def error_count(self) -> int:
        return self._errors_before[-1] + len(self._errors_of(self._reached))

    def line_number(self, offset: int) -> int | None:
        """From 1. None until the index has come that far."""
        block = self._file.block_at(offset)
        if block.number > self._reached:
            return None
        before = block.data.count(b"\n", 0, offset - block.start)
        return self._lines_before[block.number] + before + 1

    def _error(self, ordinal: int) -> int | None:
        if not 0 <= ordinal < self.error_count:
            return None
        number = bisect_right(self._errors_before, ordinal) - 1
        errors, within = self._errors_of(number), ordinal - self._errors_before[number]
        return errors[within] if within < len(errors) else None

    def _errors_up_to(self, offset: int) -> int:
        """How many error lines start before `offset`."""
        if offset >= self._file.size:
            return self.error_count
        block = self._file.block_at(offset)
        if block.number > self._reached:
            return self.error_count
        return self._errors_before[block.number] + bisect_left(self.errors_in(block), offset)

    def after(self, offset: int) -> int | None:
        return self._error(self._errors_up_to(offset + 1))

    def before(self, offset: int) -> int | None:
        return self._error(self._errors_up_to(offset) - 1)
