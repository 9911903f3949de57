"""A log's bytes as styled text: the compiler's colours stay, and every other escape goes."""

import re
from functools import lru_cache

from rich.ansi import AnsiDecoder
from rich.style import Style

from tui.base.text import strip_controls
from tui.console.line import Ink, Line
from tui.console.log.search import ignores_case

MAX_SHOWN_BYTES = 16 << 10
OWN_PREFIX = "[stoker] "

_COLOUR = re.compile(r"(\x1b\[[0-9;]{0,40}m)")
_PROGRESS = re.compile(r"\[ *\d+%\]|\[[\d,]+ ?/ ?[\d,]+\]")


def _last_state(raw: bytes) -> bytes:
    """A progress bar redraws itself after each carriage return."""
    return raw.rstrip(b"\r\n").rpartition(b"\r")[2]


def plain(raw: bytes) -> str:
    return strip_controls(_last_state(raw).decode(errors="replace"))


@lru_cache(512)
def _after_code(style: Style, code: str) -> Style:
    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(code)
    new = decoder.style
    return Style(color=new.color, bgcolor=new.bgcolor, bold=new.bold, underline=new.underline)


def styled(raw: bytes, ink: str = "") -> Line:
    """`ink` is for the parts that bring no colour of their own."""
    raw = _last_state(raw)
    text = raw[:MAX_SHOWN_BYTES].decode(errors="replace")
    line, style = Line(), Style.null()
    if text.startswith(OWN_PREFIX):
        line.add(OWN_PREFIX, "accent")
        text = text.removeprefix(OWN_PREFIX)
    elif progress := _PROGRESS.match(text):
        line.add(progress[0], "muted")
        text = text[progress.end() :]
    for index, part in enumerate(_COLOUR.split(text)):
        if index % 2:
            style = _after_code(style, part)
            continue
        own: Ink = style if style.color or style.bgcolor else f"{ink} bold" if style.bold else ink
        for number, piece in enumerate(strip_controls(part).split("\t")):
            line.add(" " * (8 - line.width % 8) * bool(number) + piece, own)
    if len(raw) > MAX_SHOWN_BYTES:
        line.add(f" … {len(raw) - MAX_SHOWN_BYTES:,} more bytes", "muted")
    return line


def with_matches(line: Line, query: str) -> Line:
    pattern = re.compile(re.escape(query), re.IGNORECASE if ignores_case(query) else 0)
    hits = {at for found in pattern.finditer(str(line)) for at in range(*found.span())}
    if not hits:
        return line
    marked, position = Line(), 0
    for text, ink in line.spans:
        start = 0
        for end in range(1, len(text) + 1):
            inside = position + start in hits
            if end == len(text) or (position + end in hits) != inside:
                marked.add(text[start:end], "match" if inside else ink)
                start = end
        position += len(text)
    return marked
