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
