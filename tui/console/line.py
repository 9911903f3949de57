"""A row of styled text, measured in terminal cells. Whatever goes in is made harmless."""

import re
from collections.abc import Iterable

from rich.cells import cell_len, chop_cells
from rich.style import Style

from tui.base.text import strip_controls

# Names from `look.ROLES` joined by spaces, or a compiler's own colours.
Ink = str | Style

_WORD = re.compile(r" *[^ ]+")


def _one_row(text: str) -> str:
    return text if text.isprintable() else re.sub(r"[^\S\u3000]", " ", strip_controls(text))


def _cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _head(text: str, width: int) -> str:
    if text.isascii() or width <= 0:
        return text[: max(0, width)]
    head = chop_cells(text[: 8 * width], width)[0]
    return head if cell_len(head) <= width else ""


def elide(text: str, width: int) -> str:
    """Shorten in the middle, so that a path keeps its start and its file name."""
    text = _one_row(text)
    if _cells(text) <= width:
        return text
    _, slash, name = text.rpartition("/")
    spare = width - 1 - _cells(name) - 1 if slash else width
    start = _head(text, min(spare, (width - 1) // 3))
    if slash and spare < -1:
        return elide(name, width)
    return f"{start}…{_head(text[::-1], width - 1 - _cells(start))[::-1]}" if width > 0 else ""


class Line:
    __slots__ = ("spans", "width")

    def __init__(self, text: str = "", ink: Ink = "") -> None:
        self.spans: list[tuple[str, Ink]] = []
        self.width = 0
        if text:
            self.add(text, ink)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Line) and self.spans == other.spans

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans)

    def add(self, text: str, ink: Ink = "") -> "Line":
        if text and (text.isprintable() or (text := _one_row(text))):
            self.spans.append((text, ink))
            self.width += len(text) if text.isascii() else cell_len(text)
        return self

    def extend(self, *others: "Line") -> "Line":
        for other in others:
            self.spans += other.spans
            self.width += other.width
        return self

    def left(self, text: str, width: int, ink: Ink = "") -> "Line":
        """Add a column of exactly `width` cells."""
        return self.extend(Line(text, ink).fit(width))

    def right(self, text: str, width: int, ink: Ink = "") -> "Line":
        cell = Line(text, ink).crop(width)
        return self.add(" " * (width - cell.width)).extend(cell)

    def split(self, width: int) -> tuple["Line", "Line"]:
        """A wide character that straddles the cut goes to the second part."""
        head, tail = Line(), Line()
        for text, ink in self.spans:
            fitting = "" if tail else _head(text, width - head.width)
            head.add(fitting, ink)
            tail.add(text[len(fitting) :], ink)
        return head, tail

    def crop(self, width: int) -> "Line":
        if self.width <= width:
            return Line().extend(self)
        return self.split(width - 1)[0].add("…" if width > 0 else "", "muted")

    def fit(self, width: int) -> "Line":
        line = self.crop(width)
        return line.add(" " * (width - line.width))

    def beside(self, right: "Line", width: int) -> "Line":
        """This line at the left edge and `right` at the other. The left one gives way."""
        right = right.crop(width)
        gap = 1 if right and right.width < width else 0
        return self.fit(width - right.width - gap).add(" " * gap).extend(right)

    def tinted(self, role: str) -> "Line":
        line = Line()
        for text, ink in self.spans:
            line.add(text, f"{ink} {role}" if isinstance(ink, str) else role)
        return line


def joined(parts: Iterable[Line | str], separator: str = " · ", ink: Ink = "") -> Line:
    """Empty parts are left out."""
    line = Line()
    for part in filter(None, parts):
        line.add(separator if line else "", "faint")
        line.extend(Line(part, ink) if isinstance(part, str) else part)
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


def paragraph(text: str, width: int, ink: Ink = "", lead: Line | None = None) -> list[Line]:
    """Wrap at spaces where there are any. Later rows are indented as far as `lead` reaches."""
    lead = lead or Line()
    room = max(2, width - lead.width)
    rows: list[str] = []
    for source in strip_controls(text).expandtabs(4).splitlines():
        rows.append("")
        for word in _WORD.findall(source):
            if _cells(rows[-1] + word) <= room:
                rows[-1] += word
                continue
            if not rows[-1]:
                rows.pop()
            rows += chop_cells(word.lstrip(" "), room)
    indent = Line(" " * lead.width)
    return [Line().extend(indent if i else lead).add(row, ink) for i, row in enumerate(rows)]


def side_by_side(left: list[Line], right: list[Line], left_width: int, gap: int = 3) -> list[Line]:
    height = max(len(left), len(right))
    left, right = ([*rows, *[Line()] * (height - len(rows))] for rows in (left, right))
    return [a.fit(left_width).add(" " * gap).extend(b) for a, b in zip(left, right, strict=True)]


def heading(text: str, width: int) -> Line:
    line = Line(f"{text} ", "muted bold")
    return line.add("─" * (width - line.width), "faint")
