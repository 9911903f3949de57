"""`stoker check`."""

import itertools
import os
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from tui.base.errors import UsageError
from tui.cli.options import Json, Plain, with_settings
from tui.cli.output import print_json
from tui.config.settings import Settings

if TYPE_CHECKING:
    from tui.model.check import Check
    from tui.model.plan import Plan

Deep = Annotated[
    bool, typer.Option("--deep", help="Also query each GPU, time a verified copy, and start cuDNN.")
]
FixScript = Annotated[
    bool, typer.Option("--fix-script", help="Print the fixes as a shell script, and run none.")
]

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "skip": "bright_black"}


def _plan(settings: Settings) -> "Plan":
    from tui.checks.checklist import survey_plan
    from tui.recipes import catalog
    from tui.recipes.planner import make_plan

    source = Path(settings.source)
    if settings.recipe or not source.is_dir() or catalog.detect(source):
        return make_plan(settings)
    return survey_plan(settings)


def _fold(rows: Iterable["Check"]) -> Iterator["Check"]:
    """Rows in a sequence that were skipped for the same reason share a line."""
    for (status, detail), alike in itertools.groupby(rows, lambda row: (row.status, row.detail)):
        first, *rest = alike
        if status == "skip" and rest:
            yield replace(first, detail=f"{detail}. Likewise {', '.join(r.id for r in rest)}")
        else:
            yield from (first, *rest)


def _lines(rows: Sequence["Check"], width: int | None, coloured: bool) -> Iterator[str]:
    """Commands are never wrapped, so that they can be copied."""
    column = max(len(row.id) for row in rows)
    margin = " " * (column + 10)

    def wrapped(text: str) -> list[str]:
        room = max(30, width - len(margin)) if width else sys.maxsize
        return [
            part
            for line in text.splitlines()
            for part in textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False)
        ]

    for group, members in itertools.groupby(rows, lambda row: row.group):
        yield f"\n{group}"
        for row in _fold(members):
            mark = typer.style(row.status, fg=_COLOURS[row.status]) if coloured else row.status
            first, *rest = wrapped(row.detail) or [""]
            if row.status in ("warn", "fail"):
                advice, *commands = row.fix.splitlines() or [""]
                rest += [*wrapped(f"Why: {row.why}"), *wrapped(f"Fix: {advice}")]
                rest += [f"  {command}" for command in commands]
            yield f"  {mark}  {row.id:{column}}  {first}"
            yield from (margin + line for line in rest)


def _print_rows(rows: Sequence["Check"], plan: "Plan", plain: bool) -> None:
    from tui.checks.definition import NO_RECIPE

    terminal = sys.stdout.isatty() and not plain and os.environ.get("TERM") != "dumb"
    counts = Counter[str](row.status for row in rows)
    lines = [
        "No recipe fits this folder, so this is a general survey."
        if plan.recipe == NO_RECIPE
        else f"For the {plan.recipe} recipe, on the {plan.runtime} runtime.",
        *_lines(
            rows,
            width=shutil.get_terminal_size().columns if terminal else None,
            coloured=terminal and not os.environ.get("NO_COLOR"),
        ),
        "\n" + ", ".join(f"{counts[status]} {status}" for status in _COLOURS) + ".",
    ]
    if counts["fail"]:
        lines.append("A failure stops a build. `--skip-check ID` overrides it.")
    typer.echo("\n".join(lines))


@with_settings
def check(
    settings: Settings,
    json: Json = False,
    deep: Deep = False,
    fix_script: FixScript = False,
    plain: Plain = False,
) -> None:
    """Print the checklist: what would go wrong on this machine, and how to fix it."""
    from tui.checks import fixes
    from tui.checks.checklist import run_checks, validate_skips

    if json and fix_script:
        raise UsageError("--json and --fix-script cannot be used together.", "Give one of them.")
    plan = _plan(settings)
    validate_skips(settings.skip_checks, plan)
    rows = run_checks(settings, plan, "host", deep=deep, survey=True)
    if json:
        print_json({"recipe": plan.recipe, "runtime": plan.runtime, "checks": rows})
    elif fix_script:
        typer.echo(fixes.fix_script(rows), nl=False)
    else:
        _print_rows(rows, plan, plain)
    if any(row.status == "fail" for row in rows):
        raise typer.Exit(1)
