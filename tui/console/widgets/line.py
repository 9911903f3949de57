"""A row of styled text, measured in terminal cells, and ways to lay rows out.

`Line` stands in for Rich's `Text` because panes build all their rows in each frame, and `Text`
takes about twice the CPU for that (`scripts/bench/console.py widgets`). It also masks secrets and
removes control characters from all text that is added to it.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.style import Style
from rich.text import Text

from tui.console.widgets.safe_text import safe_paragraph, safe_row, single_row

# Names from `theme.ROLES` joined by spaces, or the colours that a log asks for.
SpanStyle = str | Style

# `Text.wrap` requires a console. Nothing is printed to it.
_WRAP_CONSOLE = Console(tab_size=4)


def _prefix(text: str, width: int) -> str:
    """As much of the start of `text` as fits in `width` cells."""
    if text.isascii() or width <= 0:
        return text[: max(0, width)]
    head = chop_cells(text[: 8 * width], width)[0]
    return head if cell_len(head) <= width else ""


def short_path(path: str) -> str:
    home = str(Path.home())
    return "~" + path[len(home) :] if f"{path}/".startswith(f"{home}/") else path


def elide(text: str, width: int) -> str:
    """Shorten in the middle, so that a path keeps its start and its file name."""
    text = safe_row(text)
    if cell_len(text) <= width:
        return text
    _, slash, name = text.rpartition("/")
    spare = width - cell_len(f"…/{name}") if slash else width
    if slash and spare < -1:
        return elide(name, width)
    start = _prefix(text, min(spare, (width - 1) // 3))
    end = _prefix(text[::-1], width - 1 - cell_len(start))[::-1]
    return f"{start}…{end}" if width > 0 else ""


class Line:
    __slots__ = ("spans", "width")

    def __init__(self, text: str = "", style: SpanStyle = "") -> None:
        self.spans: list[tuple[str, SpanStyle]] = []
        self.width = 0
        if text:
            self.add(text, style)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Line) and self.spans == other.spans

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans)

    def add(self, text: str, style: SpanStyle = "") -> "Line":
        return self.add_safe(safe_row(text), style)

    def add_safe(self, text: str, style: SpanStyle = "") -> "Line":
        """Add text that is already masked and has no control characters."""
        if text:
            self.spans.append((text, style))
            self.width += len(text) if text.isascii() else cell_len(text)
        return self

    def extend(self, *others: "Line") -> "Line":
        for other in others:
            self.spans += other.spans
            self.width += other.width
        return self

    def left(self, text: str, width: int, style: SpanStyle = "") -> "Line":
        """Add a left-aligned column of exactly `width` cells."""
        return self.extend(Line(text, style).fit(width))

    def right(self, text: str, width: int, style: SpanStyle = "") -> "Line":
        """Add a right-aligned column of exactly `width` cells."""
        cell = Line(text, style).crop(width)
        return self.add_safe(" " * (width - cell.width)).extend(cell)

    def split_at(self, width: int) -> tuple["Line", "Line"]:
        """A wide character that lies across the cut goes to the second part."""
        head, tail = Line(), Line()
        for text, style in self.spans:
            fitting = "" if tail else _prefix(text, width - head.width)
            head.add_safe(fitting, style)
            tail.add_safe(text[len(fitting) :], style)
        return head, tail

    def crop(self, width: int) -> "Line":
        """A copy of at most `width` cells."""
        if self.width <= width:
            return Line().extend(self)
        return self.split_at(width - 1)[0].add_safe("…" if width > 0 else "", "muted")

    def fit(self, width: int) -> "Line":
        """A copy of exactly `width` cells."""
        line = self.crop(width)
        return line.add_safe(" " * (width - line.width))

    def beside(self, right: "Line", width: int) -> "Line":
        """This line at the left edge and `right` at the other. This one is cropped first."""
        right = right.crop(width)
        gap = 1 if right and right.width < width else 0
        return self.fit(width - right.width - gap).add_safe(" " * gap).extend(right)

    def with_role(self, role: str) -> "Line":
        """A copy with `role` added to the style of every span."""
        line = Line()
        for text, style in self.spans:
            line.add_safe(text, f"{style} {role}" if isinstance(style, str) else role)
        return line


def labelled(label: str, value: str, style: SpanStyle = "") -> Line:
    return Line(f"{label} ", "muted").add(value, style)


def label_column(label: str, width: int) -> Line:
    return Line().left(label, width, "muted")


def heading(text: str, width: int) -> Line:
    line = Line(f"{text} ", "muted bold")
    return line.add("─" * (width - line.width), "faint")


def section(title: str, rows: list[Line], width: int) -> list[Line]:
    """`rows` under a heading, or nothing if there are no rows."""
    return [heading(title, width), *rows] if rows else []


def joined(
    parts: Iterable[Line | str | None], separator: str = " · ", style: SpanStyle = ""
) -> Line:
    """Empty parts are left out. `style` is for the parts that are plain strings."""
    line = Line()
    for part in filter(None, parts):
        line.add(separator if line else "", "faint")
        line.extend(Line(part, style) if isinstance(part, str) else part)
    return line


def flowed(parts: Iterable[Line], width: int, separator: str = "  ") -> list[Line]:
    """Fill rows with whole parts."""
    rows: list[Line] = []
    for part in filter(None, parts):
        if rows and rows[-1].width + len(separator) + part.width <= width:
            rows[-1].add(separator, "faint").extend(part)
        else:
            rows.append(part.crop(width))
    return rows


@lru_cache(256)
def _wrap(text: str, width: int) -> list[str]:
    rows = Text(text.removesuffix("\n")).wrap(_WRAP_CONSOLE, width) if text else ()
    return [single_row(row.plain.rstrip(" ")) for row in rows]


def paragraph(text: str, width: int, style: SpanStyle = "", lead: Line | None = None) -> list[Line]:
    """Wrapped text. `lead` starts the first row, and the other rows are indented to match."""
    lead = lead or Line()
    indent = Line(" " * lead.width)
    rows = _wrap(safe_paragraph(text), max(2, width - lead.width)) if text else []
    return [Line().extend(indent if n else lead).add_safe(row, style) for n, row in enumerate(rows)]


def side_by_side(left: list[Line], right: list[Line], left_width: int, gap: int = 3) -> list[Line]:
    pairs = zip_longest(left, right, fillvalue=Line())
    return [first.fit(left_width).add(" " * gap).extend(second) for first, second in pairs]
