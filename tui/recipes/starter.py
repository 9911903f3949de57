"""The text of a checkout's first `stoker.toml`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from tui.config.settings import Settings
from tui.recipes import catalog
from tui.recipes.plan import Plan
from tui.recipes.planner import make_plan
from tui.secrets import Masker, is_secret
from tui.tomlfile import canonical

# Config key: (an example, what it is for).
_KEYS: dict[str, tuple[object, str]] = {
    "recipe": ("python", "A recipe's name, or the path of a TOML file."),
    "runtime": ("docker", "local, docker, lxd or kubernetes."),
    "image": ("ubuntu:24.04", "The image to build in."),
    "dockerfile": ("Dockerfile", "Build the image from this first."),
    "container": ("my-container", "An existing container. It is never removed."),
    "gpus": ("all", "all, none, free, or indices or UUIDs such as 0,1."),
    "jobs": ("auto", "The most jobs at once. The governor may go lower."),
    "memory": ("64G", "The most memory for the build."),
    "cpus": (32, "The most CPUs for the container."),
    "network": ("host", "The container's network."),
    "pip_index": ("https://mirror.example.com/simple", "A pip mirror for the build."),
    "git_mirrors": (["https://mirror.example.com/github"], "Mirrors of GitHub, or FROM=TO."),
    "mounts": (["/opt:/host/opt:ro"], "Host folders to mount in the container."),
    "skip_checks": (["disk-build"], "Checks whose failure does not stop a run."),
}


def starter_config(settings: Settings) -> str:
    """What `settings` asks for is set. The rest is commented out, at the value it has today."""
    detection = None if settings.recipe else catalog.detect(settings.source)
    plan = make_plan(settings) if settings.recipe or detection else None
    given = _given(settings) | ({"recipe": detection.recipe.name} if detection else {})
    blocks = [
        "# Stoker's settings for this checkout. Flags win over them.\n"
        "# `stoker build --dry-run` shows what they come to.\nstoker = 1"
    ]
    for key, (example, purpose) in _KEYS.items():
        value = given.get(key) or getattr(plan, key, None) or example
        blocks.append(f"# {purpose}\n{_entry(key, value, active=key in given)}")
    blocks += ["[options]", *(_options(settings, plan) if plan else ())]
    variables = [_entry(name, value, active=True) for name, value in settings.env.items()]
    blocks.append("\n".join(["# Variables for every step.", "[env]", *variables]))
    return "\n\n".join(blocks) + "\n"


def _given(settings: Settings) -> dict[str, object]:
    plain = Settings(source=settings.source)
    given = {k: getattr(settings, k) for k in _KEYS if getattr(settings, k) != getattr(plain, k)}
    for key in ("recipe", "dockerfile"):
        if Path(given.get(key, "")).is_relative_to(settings.source):
            given[key] = f"./{os.path.relpath(given[key], settings.source)}"
    if settings.memory:
        given["memory"] = (
            f"{settings.memory >> 20}M"
            if settings.memory % (1 << 30)
            else f"{settings.memory >> 30}G"
        )
    if settings.mounts:
        given["mounts"] = [f"{m.source}:{m.target}{':ro' * m.readonly}" for m in settings.mounts]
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
    if value and (is_secret(key, str(value)) or Masker({}).text(str(value)) != str(value)):
        return f"# {name} is left out, since it holds a credential."
    # What JSON writes for text, numbers and lists is TOML too.
    return f"{'' if active else '# '}{name} = {json.dumps(value, ensure_ascii=False)}"
