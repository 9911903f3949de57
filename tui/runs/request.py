"""What a run was asked to do, and how that is stored without its secrets."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from tui.config.settings import Settings
from tui.recipes.plan import Plan
from tui.runs.events import FORMAT
from tui.secrets import (
    Masker,
    is_secret,
    map_strings,
    replace_in_text,
    replace_in_words,
    secret_values,
    typed_secrets,
)

_REFERENCE = re.compile(r"<secret ([^<>\s]+)>")
# A password may happen to be `docker`, or a folder's name.
_OWN_WORDS = frozenset({"runtime", "stage", "source", "gpu_mode", "config_files"})


class Request(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    settings: Settings
    plan: Plan


def named_secrets(settings: Settings) -> dict[str, str]:
    """The secrets of this environment and these settings, by the variable that can hold each."""
    candidates = {
        **os.environ,
        "STOKER_PIP_INDEX": settings.pip_index or "",
        "STOKER_GIT_URL": settings.kubernetes.git_url or "",
        **{f"STOKER_GIT_MIRROR_{n}": mirror for n, mirror in enumerate(settings.git_mirrors, 1)},
        **{name.upper().replace("-", "_"): value for name, value in settings.options.items()},
        **settings.env,
    }
    secrets = {
        name: value for name, value in candidates.items() if value and is_secret(name, value)
    }
    # A webhook's path is its credential.
    if webhook := settings.notify.webhook or os.environ.get("STOKER_WEBHOOK_SECRET"):
        secrets["STOKER_WEBHOOK_SECRET"] = webhook
    return secrets


def _typed(settings: Settings, commands: Iterable[Sequence[str]]) -> list[str]:
    """The secrets in a run's commands, and in the values that become part of them."""
    values = [*settings.env.values(), *settings.options.values(), settings.notify.command or ""]
    return typed_secrets(commands, values)


def masker_for(settings: Settings, commands: Iterable[Sequence[str]] = ()) -> Masker:
    """Knows the secrets of a run, and those typed into its commands as in `--token value`."""
    return Masker({**os.environ, **named_secrets(settings)}, _typed(settings, commands))


def seal(request: Request) -> Request:
    """Put a variable's name in the place of each secret. One that has no name is numbered."""
    secrets = named_secrets(request.settings)
    names = {value: name for name, value in secrets.items() if secret_values({name: value})}
    known = {*names, *secret_values(secrets), *_typed(request.settings, request.plan.commands)}
    # A reference is passed over whole, since a password may be `secret`.
    longest_first = map(re.escape, sorted(known, key=len, reverse=True))
    any_known = re.compile("|".join([_REFERENCE.pattern, *longest_first]))
    numbers = itertools.count(1)

    def refer(secret: str) -> str:
        if _REFERENCE.search(secret):
            return secret
        if secret not in names:
            names[secret] = f"STOKER_SECRET_{next(numbers)}"
        return f"<secret {names[secret]}>"

    def hide(text: str) -> str:
        return replace_in_text(any_known.sub(lambda found: refer(found[0]), text), refer)

    data = msgspec.to_builtins(request)
    # These are known by name, so they are hidden however short they are.
    for table in (data["settings"]["env"], data["settings"]["options"], data["plan"]["options"]):
        for key, value in table.items():
            for name in (key, key.upper().replace("-", "_")):
                if secrets.get(name) == value:
                    table[key] = f"<secret {name}>"
    data = map_strings(data, hide, keep=_OWN_WORDS)
    for step in data["plan"]["steps"]:
        step["argv"] = replace_in_words(step["argv"], refer)
    return msgspec.convert(data, Request)


def unseal(request: Request, secrets: Mapping[str, str]) -> tuple[Request, list[str]]:
    """Fill in the secrets that are to be had, and name those that are not."""
    missing = set()

    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in secrets:
            missing.add(reference[1])
        return secrets.get(reference[1], reference[0])

    data = map_strings(msgspec.to_builtins(request), lambda text: _REFERENCE.sub(value_of, text))
    return msgspec.convert(data, Request), sorted(missing)


def restore_secrets(sealed: Request) -> tuple[Request, list[str]]:
    """Read each secret again, from the environment and else from the run's config files."""
    request, missing = unseal(sealed, os.environ)
    if missing and (files := list(filter(os.path.exists, sealed.settings.config_files))):
        from tui.config.load import load_settings

        request, missing = unseal(request, named_secrets(load_settings(config=Path(files[-1]))))
    return request, missing
