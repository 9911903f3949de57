"""A log's bytes as styled text: the compiler's colours stay, and every other escape goes."""

import re
from functools import lru_cache
from itertools import groupby

from rich.ansi import AnsiDecoder
from rich.style import Style

from tui.base.ansi import split_at_colours
from tui.base.encoding import decode_line
from tui.base.text import NOTE_PREFIX, strip_controls
from tui.console.log.search import ignores_case
from tui.console.widgets.line import Line, SpanStyle
from tui.console.widgets.safe_text import mask_log_line, single_row

MAX_SHOWN_CHARACTERS = 16 << 10
# No real code is longer, and Rich fails on a number with thousands of digits.
_LONGEST_COLOUR_CODE = 48

_PROGRESS = re.compile(r"\[ *\d+%\]|\[[\d,]+ ?/ ?[\d,]+\]")


def decoded(raw: bytes) -> str:
    """A line with its secrets masked, decoded as diagnosis decodes it."""
    return decode_line(mask_log_line(raw))


def _last_state(text: str) -> str:
    """A progress bar redraws itself after each carriage return."""
    return text.rstrip("\r\n").rpartition("\r")[2]


def plain(text: str) -> str:
    return strip_controls(_last_state(text))


@lru_cache(512)
def _after_code(style: Style, code: str) -> Style:
    if len(code) > _LONGEST_COLOUR_CODE:
        return style
    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(code)
    new = decoder.style
    return Style(color=new.color, bgcolor=new.bgcolor, bold=new.bold, underline=new.underline)


def styled(text: str, role: str = "") -> Line:
    """`role` is the style of the parts that have no colour of their own."""
    whole = _last_state(text)
    text = whole[:MAX_SHOWN_CHARACTERS]
    line, current = Line(), Style.null()
    if text.startswith(NOTE_PREFIX):
        line.add_safe(NOTE_PREFIX, "accent")
        text = text.removeprefix(NOTE_PREFIX)
    elif progress := _PROGRESS.match(text):
        line.add_safe(progress[0], "muted")
        text = text[progress.end() :]
    for index, part in enumerate(split_at_colours(text)):
        if index % 2:
            current = _after_code(current, part)
            continue
        style: SpanStyle = f"{role} bold" if current.bold else role
        if current.color or current.bgcolor:
            style = current
        for number, piece in enumerate(strip_controls(part).split("\t")):
            to_tab_stop = " " * (8 - line.width % 8) if number else ""
            line.add_safe(to_tab_stop + single_row(piece), style)
    if len(whole) > MAX_SHOWN_CHARACTERS:
        line.add(f" … {len(whole) - MAX_SHOWN_CHARACTERS:,} more characters", "muted")
    return line


def with_matches(line: Line, query: str) -> Line:
    pattern = re.compile(re.escape(query), re.IGNORECASE if ignores_case(query) else 0)
    text = str(line)
    if not (matches := list(pattern.finditer(text))):
        return line
    styles = [style for span, style in line.spans for _ in span]
    for match in matches:
        styles[match.start() : match.end()] = ["match"] * len(match[0])
    marked = Line()
    for style, run in groupby(zip(text, styles, strict=True), key=lambda pair: pair[1]):
        marked.add_safe("".join(character for character, _ in run), style)
    return marked
