"""The text of a checkout's first `stoker.toml`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tui.base.hints import canonical
from tui.base.secrets import is_secret, mask
from tui.config.settings import Setting, Settings, table
from tui.model.plan import Plan
from tui.recipes import catalog
from tui.recipes.planner import make_plan


def starter_config(settings: Settings) -> str:
    """What `settings` asks for is set. The rest is commented out, at the value it has today."""
    detection = None if settings.recipe else catalog.detect(settings.source)
    plan = make_plan(settings) if settings.recipe or detection else None
    given = _given(settings) | ({"recipe": detection.recipe.name} if detection else {})
    blocks = [
        "# Stoker's settings for this checkout. Flags override them.\n"
        "# `stoker build --dry-run` shows what they would run.\nstoker = 1"
    ]
    for row in _shown_settings():
        value = given.get(row.name) or getattr(plan, row.name, None) or row.key.example
        blocks.append(f"# {row.help}\n{_entry(row.name, value, active=row.name in given)}")
    blocks += ["[options]", *(_options(settings, plan) if plan else ())]
    variables = [_entry(name, value, active=True) for name, value in settings.env.items()]
    blocks.append("\n".join(["# Variables for every step.", "[env]", *variables]))
    return "\n\n".join(blocks) + "\n"


def _shown_settings() -> list[Setting]:
    """Those with a flag, except the source, which is where the file lies, and the tables."""
    rows = (row for row in table().values() if row.key.flag)
    return [row for row in rows if row.name != "source" and row.container is not dict]


def _given(settings: Settings) -> dict[str, Any]:
    defaults = Settings(source=settings.source)
    given = {
        row.name: row.as_typed(settings)
        for row in _shown_settings()
        if row.as_typed(settings) != row.as_typed(defaults)
    }
    for key in ("recipe", "dockerfile"):
        if Path(given.get(key, "")).is_relative_to(settings.source):
            given[key] = f"./{os.path.relpath(given[key], settings.source)}"
    return given


def _options(settings: Settings, plan: Plan) -> Iterator[str]:
    asked = {canonical(name.removeprefix("-D")) for name in settings.options}
    for name, option in catalog.load_recipe(settings.recipe or plan.recipe).content.options.items():
        choices = f"One of {', '.join(option.choices)}." if option.choices else ""
        purpose = " ".join(f"{option.help or ''} {choices}".split())
        entry = _entry(name, plan.options[name], active=canonical(name) in asked)
        yield f"# {purpose}\n{entry}" if purpose else entry


def _entry(key: str, value: object, *, active: bool) -> str:
    name = key if key.isascii() and key.replace("-", "_").isidentifier() else json.dumps(key)
    if value and (is_secret(key, str(value)) or mask(str(value)) != str(value)):
        return f"# {name} is left out, since it holds a credential."
    # What JSON writes for text, numbers and lists is TOML too.
    return f"{'' if active else '# '}{name} = {json.dumps(value, ensure_ascii=False)}"
