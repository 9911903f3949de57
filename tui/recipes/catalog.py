"""The recipes on offer, and which one a checkout calls for. Nothing of the checkout is run."""

from collections.abc import Iterable
from dataclasses import dataclass
from glob import iglob
from pathlib import Path

from tui.recipes.loader import Recipe, load_recipe, read_start, recipe_files

__all__ = ["Detection", "Recipe", "detect", "list_recipes", "load_recipe", "names"]

# Above every built-in recipe's.
_USER_PRIORITY = 100


@dataclass(frozen=True)
class Detection:
    recipe: Recipe
    reason: str


def names() -> list[str]:
    return list(recipe_files())


def list_recipes() -> list[Recipe]:
    """Raises `UsageError` for a broken recipe of the user's, which detection must not pass over."""
    return [load_recipe(name) for name in names()]


def find_files(source: Path, patterns: Iterable[str]) -> list[str] | None:
    """One match for each pattern, or None. `a|b` takes either, and `a:text` must hold the text."""
    found = []
    for pattern in patterns:
        matches = (
            path
            for glob, _, text in (each.partition(":") for each in pattern.split("|"))
            for path in iglob(glob, root_dir=source)
            if not text or text in read_start(source / path)
        )
        if (match := next(matches, None)) is None:
            return None
        found.append(match)
    return found


def detect(source: str | Path) -> Detection | None:
    """The recipe of the highest priority whose `detect` files are all there."""
    for recipe in sorted(list_recipes(), key=_priority, reverse=True):
        if found := find_files(Path(source), recipe.content.detect or ()):
            return Detection(recipe, f"the checkout has {' and '.join(found)}")
    return None


def _priority(recipe: Recipe) -> int:
    priority = recipe.content.priority
    return _USER_PRIORITY if priority is None else priority
