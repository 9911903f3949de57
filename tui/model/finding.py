"""A diagnosed cause."""

from msgspec import Struct


class Finding(Struct, frozen=True, kw_only=True):
    cause: str
    # Counted from 1; 0 when the evidence is not a line of the log.
    line: int = 0
    text: str = ""
    title: str = ""
    explanation: str = ""
    fix: str = ""
    count: int = 1
    # Where the line starts in the log, in bytes, so that a viewer can jump to it with no index.
    offset: int | None = None

    @property
    def reference(self) -> str:
        """Such as `oom, line 12, 3 times`."""
        place = f", line {self.line}" if self.line else ""
        times = f", {self.count} times" if self.count > 1 else ""
        return f"{self.cause}{place}{times}"
