"""TOML as people save and type it, read into typed structs, with errors that name the line."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec import inspect

from tui.base.errors import UsageError
from tui.base.hints import canonical, pasted_punctuation, suggest
from tui.base.text import strip_controls

MAX_BYTES = 1 << 20
MAX_DEPTH = 16

T = TypeVar("T")
Keys = tuple[str | int, ...]

# By the words of tomli's message. The first that fits is given.
_SYNTAX_HINTS = (
    ("overwrite|twice|Duplicate|redefine", "A key or table may be given only once. Keep one."),
    ("Unescaped|hex value", "Text with a backslash goes in single quotes."),
    ("Unclosed|Unterminated|Illegal character", "Close the quote or bracket that is left open."),
    ("Invalid statement|Expected '='", "A line is `key = value`, a [table] or a # comment."),
    ("", 'Text needs quotes, as in memory = "64G".'),
)


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    data: dict[str, Any]

    def error(self, keys: Keys, cause: str, next_step: str = "") -> UsageError:
        """An error about the value at `keys`, such as `("steps", 2, "run")`."""
        return UsageError(strip_controls(f"{self.path}:{self.line_of(keys)}: {cause}"), next_step)

    def line_of(self, keys: Keys) -> int:
        """The line of the deepest of `keys` that can be found. tomli keeps no positions."""
        position, pattern = 0, None
        for key in keys:
            if isinstance(key, str):
                name = re.escape(canonical(key)).replace("_", "[-_]")
                pattern = re.compile(
                    rf"""^(?:[^#\n]*?[\[{{,.])??[ \t]*["']?{name}["']?[ \t]*[=.\]]""", re.I | re.M
                )
                found = pattern.search(self.text, position)
                position = found.start() if found else position
            elif pattern:
                repeats = [m for m in pattern.finditer(self.text, position) if m[0].endswith("]")]
                position = repeats[key].start() if key < len(repeats) else position
        return self.text.count("\n", 0, position) + 1

    def convert(self, kind: type[T], data: Mapping[str, Any] | None = None) -> T:
        """Check `data` (by default the whole file) against a struct, forgiving spelling."""
        tidy = self.tidy(kind, self.data if data is None else data)
        try:
            return msgspec.convert(tidy, kind, strict=False)
        except msgspec.ValidationError as error:
            cause, _, where = str(error).partition(" - at `$")
            keys = tuple(k or int(i) for k, i in re.findall(r"\.(\w+)|\[(\d+)\]", where))
            raise self.error(keys, f"{_dotted(keys)}: {cause}" if keys else cause) from None

    def tidy(self, kind: type, data: Mapping[str, Any]) -> dict[str, Any]:
        """`data` with its keys and names spelled as the struct spells them."""
        tidy: dict[str, Any] = self._tidy(dict(data), inspect.type_info(kind), ())
        return tidy

    def _tidy(self, value: Any, kind: inspect.Type, keys: Keys) -> Any:
        match kind, value:
            case inspect.Metadata(type=inner), _:
                return self._tidy(value, inner, keys)
            case inspect.UnionType(types=types), _:
                fitting = [t for t in types if not isinstance(t, inspect.NoneType)]
                return self._tidy(value, fitting[0], keys) if len(fitting) == 1 else value
            case inspect.StructType(fields=fields), dict():
                return self._tidy_table(value, {f.encode_name: f.type for f in fields}, keys)
            case inspect.DictType(value_type=inner), dict():
                return {k: self._tidy(v, inner, (*keys, k)) for k, v in value.items()}
            case inspect.ListType(item_type=inner) | inspect.VarTupleType(item_type=inner), _:
                items = value if isinstance(value, list | tuple) else [value]
                return [self._tidy(v, inner, (*keys, i)) for i, v in enumerate(items)]
            case inspect.LiteralType(values=values), str():
                names = {canonical(str(name)): name for name in values}
                if canonical(value) not in names:
                    cause = f"{_dotted(keys)} cannot be `{value}`"
                    raise self.error(keys, cause, suggest(value, map(str, values)))
                return names[canonical(value)]
            case inspect.StrType(), bool():
                return str(value).lower()
            case inspect.StrType(), int():
                return str(value)
            case inspect.StrType(), float():
                cause = f"{_dotted(keys)} is a number here, and 3.10 would be read as 3.1"
                raise self.error(keys, cause, "Put the value in quotes.")
        return value

    def _tidy_table(
        self, table: dict[str, Any], fields: dict[str, inspect.Type], keys: Keys
    ) -> dict[str, Any]:
        names = {canonical(name): name for name in fields}
        tidy: dict[str, Any] = {}
        for key, value in table.items():
            name, here = names.get(canonical(key)), (*keys, key)
            if name is None:
                raise self.error(here, f"unknown key `{_dotted(here)}`", suggest(key, fields))
            if name in tidy:
                raise self.error(here, f"`{name}` is given twice, in two spellings", "Keep one.")
            tidy[name] = self._tidy(value, fields[name], here)
        return tidy


def _dotted(keys: Keys) -> str:
    return ".".join(key for key in keys if isinstance(key, str))


def _decode(path: Path, content: bytes) -> str:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text", "Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def _too_deep(value: Any, allowed: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return allowed == 0 or any(_too_deep(child, allowed - 1) for child in children)


def read(path: Path) -> Document:
    """Raises `UsageError` for a file that cannot be read or is not TOML."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", "Check the path.") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "Check the path.")
    text = _decode(path, content)
    nested = UsageError(f"{path} is nested more than {MAX_DEPTH} deep", "Flatten it.")
    try:
        data = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        hints = (hint for words, hint in _SYNTAX_HINTS if re.search(words, error.msg))
        fence = line.lstrip().startswith("```") and "Delete the ``` lines that came with the text."
        hint = fence or pasted_punctuation(line) or next(hints)
        raise UsageError(f"{path}:{error.lineno}: {error.msg}", hint) from None
    except ValueError:
        raise UsageError(f"{path} holds a number too long to read", "Shorten it.") from None
    except RecursionError:
        raise nested from None
    if _too_deep(data, MAX_DEPTH):
        raise nested
    return Document(path, text, data)


def load(path: Path, kind: type[T]) -> T:
    return read(path).convert(kind)
