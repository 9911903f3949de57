"""The one place where a log's bytes become text. charset-normalizer picks the encoding."""

import math

# Tools under a Chinese locale write GBK. With more candidates, short lines are misread.
_LINE_ENCODINGS = ["gbk"]
# Windows saves logs in these. They apply to a whole file, since they also change its newlines.
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def decode_line(raw: bytes) -> str:
    """A line of a log as text. Each line is decoded alone, since one log may mix encodings.

    If the line is valid in no candidate encoding, its invalid bytes become U+FFFD.
    """
    try:
        return raw.decode()
    except UnicodeDecodeError:
        # A compiler's message has so much punctuation that it would fail any test for prose.
        encoding = _detect(raw, _LINE_ENCODINGS, max_noise=math.inf)
        return raw.decode(encoding or "utf_8", errors="replace")


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec of a file that begins with `head`, or None if it is neither."""
    # In these encodings, every newline has a zero byte.
    if b"\0" not in head:
        return None
    # The detector counts any escape character as noise, but a log's colour codes are not.
    encoding = _detect(head.replace(b"\x1b", b" "), ["utf_8", *_LINE_ENCODINGS, *_WIDE_ENCODINGS])
    return encoding if encoding in _WIDE_ENCODINGS else None


def _detect(raw: bytes, candidates: list[str], max_noise: float = 0.2) -> str | None:
    # Imported here, since it takes 30 ms and most logs are plain UTF-8.
    from charset_normalizer import from_bytes

    best = from_bytes(
        raw, cp_isolation=candidates, threshold=max_noise, preemptive_behaviour=False
    ).best()
    return best.encoding if best else None
