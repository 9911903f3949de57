"""Version numbers of tools and libraries, which follow no one standard."""

import re

Version = tuple[int, ...]


def version(text: str) -> Version:
    """The leading numbers of `535.104.05` or `12.4rc1`, for comparing."""
    found = re.match(r"\d{1,9}(?:\.\d{1,9})*", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def release(text: str) -> str:
    """`12.4` of `12.4.131`, and `12.0` of `12`."""
    return ".".join(map(str, (*version(text), 0, 0)[:2]))
