"""Which lines a log viewer marks. The rules decide, so a harmless line is never an error."""

import re
from functools import cache
from typing import Literal

from tui.base.text import strip_controls
from tui.diagnosis.lines import Block
from tui.diagnosis.rulebook import current_rulebook

_WARNING = re.compile(
    r"(?<![\w/.-])(?:warning(?: ?:| #| at | \()|(?:\w*Warning|WARNING|WARN)\b(?![./])|W\d{4} )|警告"
)
# Looking for changed rule files at every line would cost more than matching the line.
_rulebook = cache(current_rulebook)


def severity(line: str) -> Literal["error", "warning"] | None:
    if error_offsets(line.encode(errors="replace")):
        return "error"
    return "warning" if _WARNING.search(strip_controls(line)) else None


def error_offsets(block: bytes) -> list[int]:
    """Where the error lines start in `block`, which holds whole lines."""
    lines = Block(block)
    matched = _rulebook().matched_lines(lines.text)
    errors = (line for line in matched if any(match.stands_alone for match in line.matches))
    offsets: dict[int, int] = {}
    for line in errors:
        number = lines.newlines_before(line.start)
        if number not in offsets:
            offsets[number] = block.rfind(b"\n", 0, lines.raw_offset(line.start)) + 1
    return list(offsets.values())
