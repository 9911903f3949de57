"""The one definition of a terminal's colour codes and escape sequences, for text and bytes."""

import re

# A code that sets a colour or a style (m), or clears the rest of the line (K). gcc follows each
# of the first with one of the second, and matching such a pair as one is quicker.
_COLOUR_PATTERN = r"\x1b\[[0-9;:]*[mK](?:\x1b\[K|)"
# A colour code, a move of the cursor, or any other sequence that begins with `ESC [`.
CONTROL_SEQUENCE_PATTERN = r"\x1b\[[0-?]*[ -/]*[@-~]"
# Those, strings such as a window's title, and short escapes. None spans the end of a line.
_ESCAPE_PATTERN = (
    CONTROL_SEQUENCE_PATTERN + r"|\x1b[\]PX^_][^\x07\x1b\r\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
)

_COLOUR_CAPTURED = re.compile(f"({_COLOUR_PATTERN})")
_COLOUR_BYTES = re.compile(_COLOUR_PATTERN.encode())
_ESCAPE = re.compile(_ESCAPE_PATTERN)
_ESCAPE_BYTES = re.compile(_ESCAPE_PATTERN.encode())


def split_at_colours(text: str) -> list[str]:
    """The text between colour codes at the even indexes, and the codes at the odd ones."""
    return _COLOUR_CAPTURED.split(text)


def strip_escapes(text: str) -> str:
    return _ESCAPE.sub("", text)


def strip_escapes_from_bytes(raw: bytes) -> bytes:
    """Made for large blocks of a log. Every newline and carriage return stays."""
    if b"\x1b" not in raw:
        return raw
    # Nearly every escape is a colour code, and those are twice as quick to remove on their own.
    # Splitting and joining is a fifth quicker than `sub`.
    plain = b"".join(_COLOUR_BYTES.split(raw))
    return _ESCAPE_BYTES.sub(b"", plain) if b"\x1b" in plain else plain
