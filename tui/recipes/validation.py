"""Refuses a recipe's mistakes as it is read, each with its line."""

import re
from collections.abc import Iterator
from typing import get_args

from msgspec import Struct, structs

from tui.base.hints import canonical, suggest
from tui.base.tomlfile import Document, Keys
from tui.config.values import VARIABLE_NAME
from tui.recipes import template
from tui.recipes.recipe import Body, RecipeFile, RecipeStep, StepStage, Variant, overlay
from tui.recipes.values import problem_with

_STAGES: tuple[str, ...] = get_args(StepStage)


def validate(document: Document, own: RecipeFile, whole: RecipeFile) -> None:
    """`own` is what the document says, and `whole` the same with what it extends beneath it."""
    layers: list[tuple[Keys, Body]] = [((), own)]
    layers += [(("variants", index), variant) for index, variant in enumerate(own.variants)]
    for keys, layer in layers:
        _check_names(document, keys, layer, whole)
        _check_options(document, keys, layer, whole)
        _check_steps(document, keys, layer, whole)
    if not any(layer.steps for layer in (whole, *whole.variants)):
        raise document.error((), "the recipe has no steps", 'Add [steps] with build = "COMMAND".')


def _check_names(document: Document, keys: Keys, layer: Body, whole: RecipeFile) -> None:
    used = [(at, name) for at, text in _texts(layer, keys) for name in template.placeholders(text)]
    used += [((*keys, "options", name), name) for name in layer.options]
    if isinstance(layer, Variant):
        conditions = (*layer.when, *layer.unless)
        used += [(keys, name) for name in conditions if canonical(name) != "runtime"]
    declared = set(map(canonical, whole.options))
    for where, name in used:
        if canonical(name) not in declared:
            cause = f"`{name}` is not among the recipe's [options]"
            raise document.error(where, cause, suggest(name, whole.options))
    for name in (*layer.env, *(name for step in layer.steps.values() for name in step.env)):
        if not VARIABLE_NAME.fullmatch(name):
            cause = f"`{name}` cannot be a variable's name"
            raise document.error((*keys, "env", name), cause, "Use letters, digits and _.")


def _check_options(document: Document, keys: Keys, layer: Body, whole: RecipeFile) -> None:
    merged = {canonical(name): o for name, o in overlay(whole.options, layer.options).items()}
    for name in layer.options:
        option, where = merged[canonical(name)], (*keys, "options", name)
        try:
            re.compile(option.pattern or "")
        except re.error as error:
            raise document.error(where, f"`{name}` has a bad regular expression: {error}") from None
        default = option.default or ""
        if not template.placeholders(default) and (problem := problem_with(default, option)):
            raise document.error(where, f"`{name}` cannot have that default", problem)


def _check_steps(document: Document, keys: Keys, layer: Body, whole: RecipeFile) -> None:
    steps: dict[str, RecipeStep] = {}
    for beneath in (*whole.variants, whole, layer):
        steps = overlay(steps, {canonical(name): step for name, step in beneath.steps.items()})
    for name in layer.steps:
        step, where = steps[canonical(name)], (*keys, "steps", name)
        if step.run is None:
            runnable = [other for other in steps if steps[other].run is not None]
            raise document.error(where, f"step `{name}` has no `run`", suggest(name, runnable))
        if not step.stage and canonical(name) not in _STAGES:
            advice = f"Give it one, or name it after one: {', '.join(_STAGES)}."
            raise document.error(where, f"step `{name}` has no `stage`", advice)
        if pasted := template.pasted_in_script(step.run):
            raise document.error(
                where, f"step `{name}` holds a character that a shell does not know", pasted
            )
        for option in template.unprotected_placeholders(step.run):
            raise document.error(
                where,
                f"step `{name}` has {{{{{option}}}}} inside quotes or a here-document",
                "Stoker quotes the value. Write it bare, or pass it through the step's `env`.",
            )


def _texts(value: object, keys: Keys) -> Iterator[tuple[Keys, str]]:
    """Every string of one layer, with where it stands."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, tuple):
        for item in value:
            yield from _texts(item, keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*keys, key))
    elif isinstance(value, Struct):
        yield from _texts(structs.asdict(value) | {"variants": None}, keys)
