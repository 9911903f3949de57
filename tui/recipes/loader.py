"""Finds a recipe's file, and follows `extends`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from tui.base import paths, tomlfile
from tui.base.errors import UsageError
from tui.base.hints import canonical, suggest
from tui.base.text import strip_controls
from tui.recipes.recipe import RecipeFile, RecipeStep, overlay, without
from tui.recipes.validation import validate

BUILT_IN = Path(__file__).parent / "builtin"


@dataclass(frozen=True)
class Recipe:
    name: str
    path: Path
    # Merged with the recipes that it extends.
    content: RecipeFile

    @property
    def description(self) -> str:
        return self.content.description or ""

    @property
    def built_in(self) -> bool:
        return self.path.parent == BUILT_IN


def read_start(path: Path) -> str:
    """The first MiB of a file, or nothing. Opening a pipe would block."""
    try:
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(1 << 20)
    except OSError:
        pass
    return ""


def user_folder() -> Path:
    return paths.config_home() / "recipes"


def recipe_files() -> dict[str, Path]:
    """By name. One of the user's hides a built-in one of the same name."""
    files = {
        canonical(path.stem): path
        for folder in (BUILT_IN, user_folder())
        for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]"))
    }
    return {path.stem: path for _, path in sorted(files.items())}


def load_recipe(name: str) -> Recipe:
    """`name` is a recipe's name, or the path of a TOML file."""
    path = _locate(name, Path.cwd())
    if path is None:
        raise UsageError(
            strip_controls(f"There is no recipe `{name}`."), suggest(name, recipe_files())
        )
    return Recipe(path.stem, path, _load(path, ()))


def _locate(name: str, beside: Path, extending: Path | None = None) -> Path | None:
    if "/" in name or name.lower().endswith(".toml"):
        return beside / os.path.expanduser(name)
    # A user's `paddle.toml` may extend the `paddle` that it hides.
    candidates = [*recipe_files().values(), *BUILT_IN.glob("*.toml")]
    return next(
        (p for p in candidates if canonical(p.stem) == canonical(name) and p != extending), None
    )


def _load(path: Path, children: tuple[Path, ...]) -> RecipeFile:
    document = tomlfile.read(path)
    own = document.convert(RecipeFile, _spell_out(document.data))
    own = structs.replace(own, steps=_with_python_files(document, own.steps))
    if own.image and not own.runtime:
        own = structs.replace(own, runtime="docker")
    whole = own
    if own.extends:
        parent = _locate(own.extends, path.parent, path)
        if parent is None or not parent.is_file():
            cause = f"there is no recipe `{own.extends}` to extend"
            raise document.error(("extends",), cause, suggest(own.extends, recipe_files()))
        lineage = (*children, path.resolve())
        if parent.resolve() in lineage:
            raise document.error(("extends",), "`extends` goes round in a circle", "Remove one.")
        hides = canonical(parent.stem) == canonical(path.stem)
        whole = _extend(_load(parent, lineage), own, hides=hides)
    validate(document, own, whole)
    return whole


def _with_python_files(
    document: tomlfile.Document, steps: dict[str, RecipeStep]
) -> dict[str, RecipeStep]:
    """A plan holds the file's text, so that it needs nothing copied into a container."""
    whole = dict(steps)
    for name, step in steps.items():
        if step.python_file:
            code = read_start(document.path.parent / step.python_file)
            if not code:
                cause = f"step `{name}` cannot read {step.python_file}"
                raise document.error(("steps", name), cause, "Put it beside the recipe.")
            run = f"python -I - <<'END_OF_PYTHON'\n{code.rstrip()}\nEND_OF_PYTHON"
            whole[name] = structs.replace(step, run=run)
    return whole


def _extend(parent: RecipeFile, own: RecipeFile, *, hides: bool) -> RecipeFile:
    """A recipe's own values override its parent's variants too."""
    parent = structs.replace(parent, variants=tuple(without(v, own) for v in parent.variants))
    return overlay(parent if hides else structs.replace(parent, detect=None, priority=None), own)


def _spell_out(table: dict[str, Any]) -> dict[str, Any]:
    """Turn `build = "make"`, `BUILD_TYPE = "Release"` and `smoke = "paddle"` into tables."""

    def as_table(value: Any, key: str) -> Any:
        return value if isinstance(value, dict) else {key: value}

    spelled = dict(table)
    for key, value in table.items():
        match canonical(key), value:
            case "steps", dict():
                spelled[key] = {name: as_table(v, "run") for name, v in value.items()}
            case "options", dict():
                spelled[key] = {name: as_table(v, "default") for name, v in value.items()}
            case "smoke", _:
                spelled[key] = as_table(value, "framework")
            case "variants", list():
                spelled[key] = [_spell_out(v) if isinstance(v, dict) else v for v in value]
    return spelled
