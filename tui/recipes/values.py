"""One option's value, as people type it."""

import os
import shlex
from collections.abc import Iterable

from tui.base import secrets
from tui.base.errors import UsageError
from tui.base.hints import canonical
from tui.base.text import strip_controls
from tui.cuda import architectures
from tui.cuda.tables import load_tables
from tui.recipes import template
from tui.recipes.recipe import Option

_SYNONYMS = ({"on", "true", "yes", "y", "1"}, {"off", "false", "no", "n", "0"})
_PATH_KINDS = ("path", "python", "toolkit")
_LONGEST_SHOWN = 200
_LONGEST_VALUE = 16_000


def checked_value(name: str, value: str, option: Option) -> str:
    """The value as the project spells it. Raises `UsageError`."""
    if problem := problem_with(value, option):
        secrets.register({name: value})
        shown = secrets.mask(strip_controls(value))
        raise UsageError(f"Option {name} cannot be `{shown[:_LONGEST_SHOWN]}`.", problem)
    if option.kind in _PATH_KINDS:
        return os.path.expanduser(value)
    if option.kind == "architectures":
        return _respelled(value, option)
    return _chosen(value, option.choices or ()) or value


def problem_with(value: str, option: Option) -> str | None:
    """Why the option cannot have this value, if it cannot."""
    if len(value) > _LONGEST_VALUE:
        return f"It is over the limit of {_LONGEST_VALUE} characters."
    suspect = value[:1] if option.kind in _PATH_KINDS else value
    if pasted := template.pasted_syntax(suspect):
        return pasted
    if strip_controls(value) != value or "\n" in value:
        return "It holds a line break or a control character."
    if option.choices and value and not _chosen(value, option.choices):
        return f"Choose from: {', '.join(option.choices)}."
    if not value and (option.kind in _PATH_KINDS or option.choices) and option.default:
        return "It needs a value."
    if option.kind == "architectures":
        return _mistyped_architecture(value)
    if option.kind == "arguments":
        try:
            shlex.split(value)
        except ValueError as error:
            return f"{error}. Write it as you would in a shell."
    return None


def _chosen(value: str, choices: tuple[str, ...]) -> str | None:
    """The choice that `value` means: `true`, `yes` and `1` all mean `ON`."""
    spellings = next((words for words in _SYNONYMS if value.lower() in words), set())
    exact = [choice for choice in choices if canonical(choice) == canonical(value)]
    return next(iter(exact or [c for c in choices if c.lower() in spellings]), None)


def _mistyped_architecture(value: str) -> str | None:
    listed = architectures.parse(value)
    known = load_tables().capabilities if listed else {}
    for each in listed:
        if each.capability is None and not each.is_name:
            return f"`{each.word}` is not an architecture. Write them as in `80 90` or `8.0;9.0`."
        if each.capability and architectures.dotted(each.capability) not in known:
            return (
                f"No GPU has the compute capability `{each.word}`. Stoker knows "
                f"{', '.join(known)}. A file in ~/.config/stoker/checks/ can add a newer one."
            )
    return None


def _respelled(value: str, option: Option) -> str:
    """In the project's own notation."""
    if architectures.is_nvcc_flags(value):
        return value
    words = (
        each.word
        if each.verbatim or each.capability is None
        else _spell(each.capability, option, each.variant) + each.tail
        for each in architectures.parse(value)
    )
    return (option.separator or ";").join(dict.fromkeys(words))


def _spell(capability: tuple[int, ...], option: Option, variant: str = "") -> str:
    form = option.format or "{major}{minor}"
    return form.replace("{major}", str(capability[0])).replace(
        "{minor}", f"{capability[1]}{variant}"
    )


def write_architectures(capabilities: Iterable[tuple[int, ...]], option: Option) -> str:
    words = (_spell(capability, option) for capability in capabilities)
    return (option.separator or ";").join(dict.fromkeys(words))
