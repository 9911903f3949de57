"""The names of this machine's users."""

import pwd
from functools import lru_cache

from tui.base.text import one_line


@lru_cache(maxsize=1024)
def user_name(uid: int) -> str:
    """The number itself for a user who exists only inside a container."""
    try:
        return one_line(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError):
        return str(uid)
