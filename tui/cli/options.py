"""The flags that commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tui.base.errors import UsageError

# A parameter's name cannot hold the dot of a setting such as `smoke.nodes`.
_DOT = "__"


def _complete_run(incomplete: str) -> list[str]:
    from tui.runs.catalog import list_runs

    return [run.id for run in list_runs() if run.id.startswith(incomplete)]


Json = Annotated[bool, Option("--json", help="Print JSON.")]
Plain = Annotated[bool, Option("--plain", help="Print lines, with no full screen.")]
Detach = Annotated[bool, Option("--detach", help="Print only the run's id, and leave it running.")]
RunName = Annotated[
    str | None,
    Argument(
        metavar="[RUN]",
        help="A run's id, or its first or last characters. By default, this folder's latest run.",
        show_default=False,
        autocompletion=_complete_run,
    ),
]


def _parameter(name: str, kind: Any, flag: str, text: str) -> inspect.Parameter:
    *flags, metavar = flag.split()
    option = Option(*flags, metavar=metavar, help=text, show_default=False)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


@functools.cache
def shared_parameters() -> list[inspect.Parameter]:
    """`--config`, and the flag of each setting. Values stay text, for the config's parsers."""
    from tui.config.settings import table

    config = _parameter(
        "config", Path | None, "--config FILE", "Read this, not the checkout's config."
    )
    return [config] + [
        _parameter(
            name.replace(".", _DOT),
            (list[str] if row.container else str) | None,
            row.key.flag,
            row.help,
        )
        for name, row in table().items()
        if row.key.flag
    ]


def parse_pairs(flag: str, items: list[str] | None, fallback: dict[str, str]) -> dict[str, str]:
    from tui.base.hints import pasted_punctuation

    pairs = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not name or not (equals or name in fallback):
            hint = pasted_punctuation(item) or f"Write {flag} NAME=VALUE."
            raise UsageError(f"{flag}: `{item}` has no value.", hint)
        pairs[name.strip()] = value if equals else fallback[name]
    return pairs


def with_settings_from_flags(command: Callable[..., None]) -> Callable[..., None]:
    """As `with_settings`, but reading no config file unless `--config` names one."""
    return with_settings(command, discover=False)


def with_settings(command: Callable[..., None], discover: bool = True) -> Callable[..., None]:
    """Give a command the shared flags, and pass it their result as `settings`.

    Where the command has an argument named `origin`, that source is fetched and becomes the tree.
    """

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        from tui.config.load import load_settings

        overrides: dict[str, Any] = {}
        for parameter in shared_parameters():
            section, _, key = parameter.name.rpartition(_DOT)
            entries = overrides.setdefault(section, {}) if section else overrides
            entries[key] = arguments.pop(parameter.name)
        overrides["options"] = parse_pairs("--set", overrides["options"], {})
        overrides["env"] = parse_pairs("--env", overrides["env"], dict(os.environ))
        config = overrides.pop("config")
        if (origin := arguments.get("origin")) is None:
            settings = load_settings(overrides, config, discover=discover)
        else:
            from tui.sources import settings_for

            settings = settings_for(origin, overrides, config)
        command(settings=settings, **arguments)

    own = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != "settings"
    ]
    parameters = [*own, *shared_parameters()]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
