"""A widget that draws whole rows and sends the terminal only the rows that changed.

Textual's `Static`, `OptionList` and `DataTable` send the whole widget again when one cell changes.
For tables like the console's, that is about 25 times the bytes and 5 to 20 times the CPU of a frame
(`scripts/bench/console.py widgets`). So whatever is redrawn on a timer is a `Canvas`. Prompts,
the palette and the run picker change only when a key is pressed, and use Textual's widgets.
"""

from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import var
from textual.strip import Strip
from textual.widget import Widget

from tui.console.widgets.line import Line, SpanStyle
from tui.console.widgets.theme import style_of


class Canvas(Widget):
    ALLOW_SELECT = False
    # Textual's own `virtual_size` causes a second layout and paint after each change of size.
    virtual_size = var(Size(0, 0))

    class ActionChosen(Message):
        """Asks the screen to perform an action, as if its key had been pressed."""

        def __init__(self, name: str) -> None:
            super().__init__()
            self.name = name

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False
        self._rows: list[Line] = []
        # The size that the rows were drawn for. With None, they are drawn again at the next paint.
        self._drawn_for: Size | None = None

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def _draw_rows(self) -> None:
        width, height = self._drawn_for = self.size
        rows = [row.fit(width) for row in self.draw(width, height)[:height]]
        self._rows = rows + [Line(" " * width)] * (height - len(rows))

    def invalidate(self) -> None:
        """Call this before the canvas gets a new size."""
        self._drawn_for = None

    def redraw(self) -> None:
        if not self.display or self._drawn_for != self.size:
            return
        before = self._rows
        self._draw_rows()
        changed = [y for y, row in enumerate(self._rows) if row != before[y]]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """The rows already hold their borders and padding, so Textual's styling is skipped."""
        if self._drawn_for != self.size:
            self._draw_rows()
        theme, filters = self.app.theme, self.get_line_filters()
        background = self.background_colors[1]
        strips = []
        for y in crop.line_range:
            row = self._rows[y] if y < len(self._rows) else Line(" " * crop.right)
            strip = _strip(tuple(row.spans), row.width, theme)
            for line_filter in filters:
                strip = strip.apply_filter(line_filter, background)
            strips.append(strip.crop(crop.x, crop.right))
        return strips


@lru_cache(512)
def _strip(spans: tuple[tuple[str, SpanStyle], ...], width: int, theme: str) -> Strip:
    """Merges spans that look the same, since each change of colour costs 30 bytes."""
    segments: list[Segment] = []
    for text, span_style in spans:
        style = style_of(theme, span_style)
        if segments and (last := segments[-1].style) is not None:
            same_blank = text.isspace() and _blank_appearance(last) == _blank_appearance(style)
            if same_blank or last is style:
                segments[-1] = Segment(segments[-1].text + text, last)
                continue
        segments.append(Segment(text, style))
    return Strip(segments, width)


@lru_cache(256)
def _blank_appearance(style: Style) -> object:
    """The part of a style that can be seen in a blank cell."""
    return style if style.reverse or style.underline else style.bgcolor
