"""Puts option values into a recipe's text. The text is trusted; values stay data."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tui.base.hints import canonical, pasted_punctuation

_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_][\w-]*)\s*\}\}")
_FOLDER_VARIABLE = re.compile(r"(\$STOKER_(?:SOURCE|WORK|CACHE|TREE_CACHE))(/.*)?", re.DOTALL)
# A comment, or a word with the blank before it.
_WORD = re.compile(
    r"""[ \t]?(?:(?<!\S)#.*|(?:[^\s;&|()<>'"\\]|\\.|'[^']*'|"(?:\\[\s\S]|[^"\\])*")+)"""
)
# Where single quotes would not protect a value. A here-document is taken to run to the end.
_UNQUOTABLE = re.compile(
    r"""\\.|'[^']*'?|"(?:\\.|[^"\\])*"?|`[^`]*`?|\$\(\(.*?\)\)|\$\{(?!\{)[^}]*\}+|<<.*"""
    r"|(?<!\S)#[^\n]*",
    re.DOTALL,
)
# Around a word, or between ASCII characters. Amid Chinese text such a sign is meant.
_SYNTAX_POSITIONS = re.compile(r"(?:^|[\s=])\W+|\W+(?:$|\s)|(?<=[ -~])[^\w -~](?=[ -~])")
_EMPTY_CONTINUATION = re.compile(r"(?<=\\\n)[ \t]*\\\n|[ \t]?(?:\\\n[ \t]*)+(?=\n|\Z)")


@dataclass(frozen=True)
class Value:
    text: str
    # Whether the text is several arguments, split as a shell would, with nothing expanded.
    is_arguments: bool = False

    def quoted(self) -> str:
        return shlex.join(shlex.split(self.text)) if self.is_arguments else quote(self.text)


# By canonical option name.
Values = Mapping[str, Value]


def quote(text: str) -> str:
    """One shell word. Nothing expands but a leading folder of Stoker's, such as $STOKER_CACHE."""
    if not (found := _FOLDER_VARIABLE.fullmatch(text)):
        return shlex.quote(text)
    rest = found[2] or ""
    return f'"{text}"' if shlex.quote(rest) == rest else f'"{found[1]}"{shlex.quote(rest)}'


def placeholders(template: str) -> list[str]:
    return _PLACEHOLDER.findall(template)


def unprotected_placeholders(script: str) -> Iterator[str]:
    """Those in quotes, backticks, arithmetic or a here-document, where a value could be run."""
    for found in _UNQUOTABLE.finditer(script):
        if not found[0].startswith("#"):
            escaped = found[0] == "\\{" and _PLACEHOLDER.match(script, found.start() + 1)
            yield from placeholders(escaped[0] if escaped else found[0])


def pasted_syntax(text: str) -> str | None:
    """Name a pasted dash or quote that stands where a shell would need the plain one."""
    return pasted_punctuation("".join(_SYNTAX_POSITIONS.findall(text)))


def pasted_in_script(script: str) -> str | None:
    return pasted_syntax(_UNQUOTABLE.sub(" ", script))


def as_text(template: str, values: Values) -> str:
    return _PLACEHOLDER.sub(lambda found: values[canonical(found[1])].text, template)


def as_script(template: str, values: Values) -> str:
    """Shell code with each value quoted. A word that holds an empty option is left out."""

    def drop_if_empty(word: re.Match[str]) -> str:
        return "" if _holds_empty(word[0], values) else word[0]

    tidy = _PLACEHOLDER.sub(r"{{\1}}", template.strip())
    kept = _EMPTY_CONTINUATION.sub("", _WORD.sub(drop_if_empty, tidy))
    return _PLACEHOLDER.sub(lambda found: values[canonical(found[1])].quoted(), kept).strip()


def as_word(template: str, values: Values) -> str:
    """One shell word, or nothing where an option is empty. `$` expands in the template alone."""
    if not template or _holds_empty(template, values):
        return ""
    if "$" not in template:
        return quote(as_text(template, values))
    # Splitting on a group alternates between the template's text and option names.
    return "".join(
        quote(values[canonical(part)].text) if index % 2 else _double_quote(part)
        for index, part in enumerate(_PLACEHOLDER.split(template))
        if part
    )


def _holds_empty(template: str, values: Values) -> bool:
    return any(not values[canonical(name)].text for name in placeholders(template))


def _double_quote(text: str) -> str:
    return '"' + re.sub(r'["\\`]', r"\\\g<0>", text) + '"'
