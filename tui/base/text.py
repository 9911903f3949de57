"""Sizes and durations as people read them, and text that is safe to print."""

import re
from collections.abc import Iterable, Sequence

from tui.base.ansi import strip_escapes

# Begins the lines that Stoker itself writes into a log.
NOTE_PREFIX = "[stoker] "

# C0 and C1 controls but tab and newline, bidirectional overrides, and undecodable bytes.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def strip_controls(text: str) -> str:
    """Drop whatever a terminal would obey. Tabs and newlines stay."""
    return _CONTROL.sub("", strip_escapes(text))


def format_size(size_bytes: float) -> str:
    """`1.5 GiB`, `120 MiB`."""
    size = float(size_bytes)
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 999.5 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.1f} {unit}" if abs(size) < 9.95 and unit != "B" else f"{size:.0f} {unit}"


def exact_size(size_bytes: int, suffix: str = "") -> str:
    """`64G`, or `64Gi` with the suffix `i`. A size that no unit divides is a plain number."""
    for shift, unit in ((30, "G"), (20, "M")):
        if size_bytes % (1 << shift) == 0:
            return f"{size_bytes >> shift}{unit}{suffix}"
    return str(size_bytes)


def format_duration(seconds: float) -> str:
    """`42s`, `3m07s`, `2h05m`."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns that line up in a terminal, where a Chinese character is two cells wide."""
    # Imported here, since every command loads this module and few print a table.
    from rich.cells import cell_len, set_cell_size

    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)


def one_line(text: str) -> str:
    return " ".join(strip_controls(text).split())


def last_line(output: str) -> str:
    """The last line that is not blank, which is where most programs say why they failed."""
    return output.strip().rpartition("\n")[2]
