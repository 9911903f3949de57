"""The one place where the console masks secrets and removes terminal control characters.

`Line`, the dialogs and the clipboard pass their text through here, so a pane does not have to.
"""

import re
from functools import cache, lru_cache

from tui.base import secrets
from tui.base.text import strip_controls

# Any white space but the ideographic space, which is two cells wide.
_WHITE_SPACE = re.compile(r"[^\S\u3000]")

# Building a masker reads the whole environment, which is too slow to do for every string.
_masker = cache(secrets.masker)


def reload_secrets() -> None:
    """Call this after settings are loaded or changed, since they may have registered a secret."""
    _masker.cache_clear()
    safe_paragraph.cache_clear()
    safe_row.cache_clear()


def safe_text(text: str) -> str:
    return _masker().text(strip_controls(text))


# Most strings are the same in each frame, so the two forms that panes use are cached.
safe_paragraph = lru_cache(256)(safe_text)


@lru_cache(4096)
def safe_row(text: str) -> str:
    return single_row(safe_text(text))


def single_row(text: str) -> str:
    """Remove control characters, and turn tabs and newlines into spaces. Nothing is masked."""
    return text if text.isprintable() else _WHITE_SPACE.sub(" ", strip_controls(text))


def mask_log_line(raw: bytes) -> bytes:
    """Masks less than `safe_text`: source code that a log quotes, such as `token=x`, stays."""
    return _masker().output(raw)
