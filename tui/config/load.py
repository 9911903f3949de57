"""Settings from their layers: the user's config, the checkout's, then flags."""

import difflib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from tui import paths, tomlfile
from tui.config import values
from tui.config.mirrors import parse_mirrors
from tui.config.settings import Settings
from tui.errors import UsageError
from tui.tomlfile import Document, Keys, canonical, pasted_punctuation

FORMAT = 1
# `stoker = 1` gives the format, and tells a config.toml from another tool's.
MARKER = "stoker"

_KEYS = frozenset(Settings.__struct_fields__) - {"config_files", "origin"}
_TABLES = {
    field.name: frozenset(getattr(field.type, "__struct_fields__", ()))
    for field in msgspec.structs.fields(Settings)
    if field.name in ("env", "options") or hasattr(field.type, "__struct_fields__")
}
# Table names that other tools use too, so they alone do not make a config.toml ours.
_COMMON_KEYS = frozenset({"env", "docker", "options", "network", "source", "console", "kubernetes"})
_FLAG_NAMES = {
    "mounts": "mount",
    "skip_checks": "skip-check",
    "options": "set",
    "git_mirrors": "git-mirror",
}


@dataclass(frozen=True)
class _Flags(Document):
    def error(self, keys: Keys, cause: str, next_step: str = "") -> UsageError:
        return UsageError(cause, next_step)


def _parsers(base: Path) -> dict[str, Callable[[Any], object]]:
    path = partial(values.parse_path, base=base)
    return {
        "source": path,
        "recipe": lambda name: path(name) if _is_recipe_file(str(name)) else name,
        "runtime": values.parse_runtime,
        **dict.fromkeys(["image", "container", "network"], values.parse_name),
        "dockerfile": path,
        "gpus": values.parse_gpus,
        "jobs": values.parse_count,
        "cpus": values.parse_count,
        "memory": values.parse_memory,
        "governor": values.parse_switch,
        "mounts": partial(values.parse_mounts, base=base),
        "git_mirrors": partial(parse_mirrors, base=base),
        "skip_checks": values.parse_names,
        "env": values.parse_variables,
        "docker.shm_size": values.parse_size,
        "lxd.cuda_folder": path,
        "kubernetes.schedule_wait_s": values.parse_seconds,
        "smoke.ranks": values.parse_count,
        "smoke.nodes": lambda count: values.parse_count(count) or 1,
        "smoke.python": partial(values.parse_program, base=base),
        "smoke.wheel": path,
        "smoke.deadline_s": values.parse_period,
        "smoke.gpu_wait_s": values.parse_seconds,
        "notify.bell": values.parse_switch,
        "console.interval_s": values.parse_period,
    }


def _is_recipe_file(name: str) -> bool:
    return "/" in name or name.lower().endswith(".toml")


def _read_layer(document: Document, base: Path) -> dict[str, Any]:
    """The values that one layer sets, parsed and checked."""
    parsers = _parsers(base)

    def parse(table: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        parsed = {}
        for key, value in table.items():
            here = (*keys, canonical(key))
            if parser := parsers.get(".".join(here)):
                try:
                    value = parser(value)
                except ValueError as error:
                    flag = "--" + _FLAG_NAMES.get(here[-1], here[-1])
                    name = flag if isinstance(document, _Flags) else ".".join(here)
                    hint = pasted_punctuation(str(value)) or ""
                    raise document.error(here, f"{name}: {error}", hint) from None
            elif isinstance(value, dict) and not keys:
                value = parse(value, here)
            elif keys and (own := _TABLES.get(keys[0])) and here[-1] in _KEYS - own:
                cause = f"`{key}` does not go under [{keys[0]}]"
                raise document.error(here, cause, "Move it above the file's first table.")
            parsed[key] = value
        return parsed

    data = {}
    for key, value in document.data.items():
        if canonical(key) == MARKER:
            _check_format(document, value)
        elif canonical(key) not in _KEYS:
            raise document.error((key,), f"unknown key `{key}`", tomlfile.suggest(key, _KEYS))
        else:
            data[key] = value
    layer = document.tidy(Settings, parse(data, ()))
    document.convert(Settings, {"source": "", **layer})
    return layer


def _check_format(document: Document, value: object) -> None:
    if isinstance(value, dict):
        raise document.error((MARKER,), "keys do not go under [stoker]", "Write `stoker = 1`.")
    if str(value) != str(FORMAT):
        cause = f"this is a config of format {value}, and this Stoker reads format {FORMAT}"
        raise document.error((MARKER,), cause, "Upgrade Stoker.")


def _checkout_config(folder: Path) -> Path | None:
    if (folder / "stoker.toml").is_file():
        return folder / "stoker.toml"
    shared_name = folder / "config.toml"
    return shared_name if shared_name.is_file() and _is_ours(shared_name) else None


def _is_ours(path: Path) -> bool:
    """By the marker, or else by keys that are all ours, or slips of the finger for ours."""
    try:
        data = {canonical(key): value for key, value in tomlfile.read(path).data.items()}
    except UsageError:
        return os.access(path, os.R_OK) and _opens_with_marker(path)
    return MARKER in data or (
        all(_could_be_ours(*entry) for entry in data.items()) and bool(data.keys() - _COMMON_KEYS)
    )


def _could_be_ours(key: str, value: object) -> bool:
    """Another tool's `[runtime]` or `[[jobs]]` has our name, but not our shape."""
    first = value[0] if isinstance(value, list) and value else value
    names = _TABLES if isinstance(first, dict) else _KEYS
    return bool(difflib.get_close_matches(key[:100], names, cutoff=0.75))


def _opens_with_marker(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(1 << 16).splitlines()
    return any(canonical(line.partition("=")[0]) == MARKER for line in lines)


def _merge(lower: dict[str, Any], upper: Mapping[str, Any]) -> None:
    for key, value in upper.items():
        if key == "options":
            replaced = {canonical(name) for name in value}
            kept = {k: v for k, v in lower.get(key, {}).items() if canonical(k) not in replaced}
            lower[key] = kept | value
        elif isinstance(value, dict):
            lower[key] = lower.get(key, {}) | value
        elif isinstance(value, list):
            lower[key] = lower.get(key, []) + value
        else:
            lower[key] = value


def _given(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _given(value) if isinstance(value, dict) else value
        for key, value in overrides.items()
        if value is not None
    }


def load_settings(
    overrides: Mapping[str, Any] | None = None,
    config: Path | None = None,
    *,
    discover: bool = True,
    checkout_config: bool = True,
) -> Settings:
    """`overrides` are config keys with values as a user types them; None is not given.

    Without `discover` only `config` is read, and without `checkout_config` the user's own as well.
    """
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise UsageError(
            "The current folder no longer exists.", "Change to one that does."
        ) from None
    flags = _read_layer(_Flags(here, "", _given(overrides or {})), here)
    users = paths.config_home() / "config.toml"
    files = [users] if discover and users.is_file() else []
    if config:
        files.append(Path(values.parse_path(config, here)))
    elif (
        discover
        and checkout_config
        and (checkouts := _checkout_config(Path(flags.get("source", here))))
    ):
        files.append(checkouts)
    merged: dict[str, Any] = {"source": str(here), "config_files": [str(f) for f in files]}
    for file in dict.fromkeys(files):
        _merge(merged, _read_layer(tomlfile.read(file), file.parent))
    _merge(merged, flags)
    if not os.path.isdir(merged["source"]):
        raise UsageError(
            f"There is no source folder {merged['source']}.",
            "Run Stoker in the checkout, or name it with --source.",
        )
    merged["source"] = os.path.realpath(merged["source"])
    return msgspec.convert(merged, Settings, strict=False)
