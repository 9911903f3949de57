"""What a run was asked to do, and how that is stored without its secrets."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from tui.base.secrets import (
    map_strings,
    replace_in_text,
    replace_in_words,
    secret_values,
)
from tui.config.secrets import named_secrets, secrets_in_commands
from tui.config.settings import Settings
from tui.model.plan import Plan
from tui.runs.events import FORMAT

_REFERENCE = re.compile(r"<secret ([^<>\s]+)>")
# The values of these keys are never masked, although a password could be `docker`.
_NEVER_MASKED = frozenset({"runtime", "stage", "source", "gpu_mode", "config_files"})


class Request(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    settings: Settings
    plan: Plan


def seal(request: Request) -> Request:
    """Put a variable's name in the place of each secret. One that has no name is numbered."""
    secrets = named_secrets(request.settings)
    names = {value: name for name, value in secrets.items() if secret_values({name: value})}
    known = {
        *names,
        *secret_values(secrets),
        *secrets_in_commands(request.settings, request.plan.commands),
    }
    # References are matched first, so that a password such as `secret` cannot change one.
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
    data = map_strings(data, hide, keep=_NEVER_MASKED)
    for step in data["plan"]["steps"]:
        step["argv"] = replace_in_words(step["argv"], refer)
    return msgspec.convert(data, Request)


def unseal(request: Request, secrets: Mapping[str, str]) -> tuple[Request, list[str]]:
    """Put each secret back. Also returns the names of those that `secrets` lacks."""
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
