"""The flags that commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tui.errors import UsageError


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
        help="A run's id, or either end of it. By default, this folder's latest run.",
        show_default=False,
        autocompletion=_complete_run,
    ),
]

# Config key: (flag, placeholder, help). Values stay text here; the config's parsers read them.
_SINGLE = {
    "recipe": ("--recipe", "NAME", "A recipe's name or file. By default, the checkout selects it."),
    "source": ("--source", "DIR", "The checkout. By default, the current folder."),
    "jobs": ("--jobs", "N|auto", "The most jobs at once. The governor may go lower."),
    "memory": ("--memory", "SIZE", "The most memory for the build, such as 64G."),
    "cpus": ("--cpus", "N", "The most CPUs for the container."),
    "runtime": ("--runtime", "NAME", "local, docker, lxd or kubernetes."),
    "image": ("--image", "NAME", "The image to build in."),
    "dockerfile": ("--dockerfile", "FILE", "Build the image from this first."),
    "container": ("--container", "NAME", "An existing container. It is never removed."),
    "gpus": ("--gpus", "WHICH", "all, none, free, or indices or UUIDs such as 0,1."),
    "network": ("--network", "MODE", "The container's network. By default, host."),
    "pip_index": ("--pip-index", "URL", "A pip mirror for the build."),
}
_REPEATED = {
    "options": ("--set", "KEY=VALUE", "Set an option of the recipe."),
    "env": ("--env", "NAME[=VALUE]", "Give steps a variable; with no value, this shell's."),
    "mounts": ("--mount", "SRC:DST[:ro]", "Mount a host folder in the container."),
    "git_mirrors": (
        "--git-mirror",
        "[FROM=]TO",
        "A URL or folder for git to use in place of GitHub, or of FROM.",
    ),
    "skip_checks": ("--skip-check", "ID", "Go on although this check fails."),
}


def _parameter(name: str, kind: Any, flag: str, metavar: str, text: str) -> inspect.Parameter:
    flags = (flag, "-j") if flag == "--jobs" else (flag,)
    option = Option(*flags, metavar=metavar, help=text, show_default=False)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


SHARED_PARAMETERS = [
    _parameter("config", Path | None, "--config", "FILE", "Read this, not the checkout's config."),
    *(_parameter(key, str | None, *spec) for key, spec in _SINGLE.items()),
    *(_parameter(key, list[str] | None, *spec) for key, spec in _REPEATED.items()),
]


def parse_pairs(flag: str, items: list[str] | None, fallback: dict[str, str]) -> dict[str, str]:
    from tui.tomlfile import pasted_punctuation

    pairs = {}
    for item in items or ():
        name, equals, value = item.partition("=")
        if not name or not (equals or name in fallback):
            hint = pasted_punctuation(item) or f"Write {flag} NAME=VALUE."
            raise UsageError(f"{flag}: `{item}` has no value.", hint)
        pairs[name.strip()] = value if equals else fallback[name]
    return pairs


def with_flags_alone(command: Callable[..., None]) -> Callable[..., None]:
    """As `with_settings`, but reading no config file unless `--config` names one."""
    return with_settings(command, discover=False)


def with_settings(command: Callable[..., None], discover: bool = True) -> Callable[..., None]:
    """Give a command the shared flags, and pass it their result as `settings`.

    Where the command has an argument named `origin`, that source is fetched and becomes the tree.
    """

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        from tui.config.load import load_settings

        overrides = {
            parameter.name: arguments.pop(parameter.name) for parameter in SHARED_PARAMETERS
        }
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
    parameters = [*own, *SHARED_PARAMETERS]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
