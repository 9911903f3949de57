"""Hints for input that is almost right: a mistyped name, or punctuation that was pasted."""

import difflib
import re
from collections.abc import Iterable

_PASTED = {
    "an en dash": ("–", "-"),
    "an em dash": ("—", "--"),
    "a minus sign": ("−", "-"),
    "a curly quote": ("“”‘’", "a straight quote"),
    "a no-break space": ("\u00a0\u202f\u3000", "a plain space"),
    "a full-width sign": ("＝，：", "its ASCII form"),
}

_PASTED_OPTION = re.compile(r"(?<![^\s=])-?[–—−]-?[A-Za-z]")


def pasted_punctuation(text: str) -> str | None:
    """Name the first character that a web page or an input method put in place of ASCII."""
    for character in text:
        for name, (characters, plain) in _PASTED.items():
            if character in characters:
                return f"It holds {name} ({character}), as pasted text does. Type {plain} instead."
    return None


def pasted_option(text: str) -> str | None:
    """As `pasted_punctuation`, for free text: only a dash that opens an option counts."""
    found = _PASTED_OPTION.search(text)
    return pasted_punctuation(found[0]) if found else None


def canonical(name: str) -> str:
    """Keys and names match in any letter case, and with `-` for `_`."""
    return name.strip().lower().replace("-", "_")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    by_canonical = {canonical(candidate): candidate for candidate in known}
    if pasted := pasted_punctuation(name):
        return pasted
    if nearest := difflib.get_close_matches(canonical(name)[:100], by_canonical, n=1):
        return f"Did you mean `{by_canonical[nearest[0]]}`?"
    return f"Choose from: {', '.join(sorted(by_canonical.values())) or 'none'}."
