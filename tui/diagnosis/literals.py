"""Finds the literal text that every match of a regular expression must contain."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""(?P<plain>(?:(?:[^\\.\[()|^$*+?{'"]|\\[^\w'"])(?![*+?{]))+
                | [^\\.\[()|^$*+?{'"] | \\[^\w'"])
      | (?P<open>\((?:\?[a-z-]*:|\?P?<\w+>|(?!\?)))
      | (?P<repeat>(?:[*+?]|\{[\d,]*\})[?+]?)
      | \[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]
      | \(\?[^)]*\)
      | \\(?:[xopP]\{\w+\}|x\w\w|[pPc].|\d+|Q.*?(?:\\E|$)|.)
      | .""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPED = re.compile(r"\\(.)")
_OPTIONAL = ("*", "?", "{0", "{,")
# Joining `(a|b)(c|d)` into four strings makes them longer and so rarer, up to this many.
_MAX_SPELLINGS = 12

# Strings of which at least one must be present.
Choice = frozenset[str]
_NOTHING = Choice([""])
# How a log may spell what a pattern sees as a plain quote, or as the start of its line.
_SPELLINGS = {"'": "'`‘’", '"': '"“”', "^": "\n\r"}


@dataclass
class _Part:
    # Every string that the part matches, where they are few.
    exactly: Choice | None = None
    # Otherwise, the literals that every match contains, in order.
    contains: list[Choice] = field(default_factory=list)


def required_literals(pattern: str) -> list[list[Choice]]:
    """For each of the pattern's alternatives, the literals that every match contains, in order."""
    return [_joined(branch) for branch in _branches(_TOKEN.finditer(pattern))]


def most_selective(choices: list[Choice]) -> Choice:
    """The choice that is least likely to occur by chance: the one with the longest strings."""
    return max(choices, key=shortest_bytes, default=_NOTHING)


def shortest_bytes(choice: Choice) -> int:
    return min(len(text.encode()) for text in choice)


def _branches(tokens: Iterator[re.Match[str]]) -> list[list[_Part]]:
    """Reads up to the bracket that closes the present group."""
    branches: list[list[_Part]] = [[]]
    for token in tokens:
        text, parts = token[0], branches[-1]
        if token["plain"]:
            parts.append(_Part(Choice([_ESCAPED.sub(r"\1", text)])))
        elif token["open"]:
            parts.append(_group(_branches(tokens)))
        elif token["repeat"] and parts:
            parts[-1] = _repeated(parts[-1], text)
        elif text in _SPELLINGS:
            parts.append(_Part(Choice(_SPELLINGS[text])))
        elif text == "|":
            branches.append([])
        elif text == ")":
            break
        else:
            parts.append(_Part())
    return branches


def _repeated(part: _Part, repeat: str) -> _Part:
    if repeat.startswith("?") and part.exactly:
        return _Part(part.exactly | _NOTHING)
    if repeat.startswith(_OPTIONAL):
        return _Part()
    return _Part(contains=[part.exactly] if part.exactly else part.contains)


def _group(branches: list[list[_Part]]) -> _Part:
    joined = [_joined(branch) for branch in branches]
    best = Choice().union(*map(most_selective, joined))
    all_exact = all(part.exactly for branch in branches for part in branch)
    if all_exact and all(len(choices) <= 1 for choices in joined):
        return _Part(best)
    return _Part(contains=joined[0] if len(joined) == 1 else [best])


def _joined(parts: list[_Part]) -> list[Choice]:
    choices = [_NOTHING]
    for part in parts:
        if part.exactly is None:
            choices += [*part.contains, _NOTHING]
        elif len(choices[-1]) * len(part.exactly) <= _MAX_SPELLINGS or len(part.exactly) == 1:
            choices[-1] = Choice(left + right for left in choices[-1] for right in part.exactly)
        else:
            choices.append(part.exactly)
    return [choice for choice in choices if choice != _NOTHING]
