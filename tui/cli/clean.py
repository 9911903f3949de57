"""`stoker clean`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tui.base.errors import StokerError
from tui.cli.output import has_terminal, print_table, say

if TYPE_CHECKING:
    from tui.runtimes.ownership import Leftover

_DAY_S = 24 * 3600

OlderThan = Annotated[
    float,
    typer.Option(
        min=0, metavar="DAYS", help="Remove runs that ended longer ago. 0 is all of them."
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")]
AlsoRuntime = Annotated[
    str | None,
    typer.Option("--runtime", metavar="NAME", help="Also look in an engine that no run names."),
]


def clean(older_than: OlderThan = 14, yes: Yes = False, runtime: AlsoRuntime = None) -> None:
    """Show, then remove, your old runs and the containers that no live run uses."""
    from tui.config.load import load_settings
    from tui.runs import cleanup
    from tui.runs.catalog import list_runs

    runs = list_runs()
    also = load_settings({"runtime": runtime}, None) if runtime else None
    in_engines, unreachable = {}, False
    for engine in cleanup.engines_to_ask(runs, also):
        name = engine.plan.runtime
        try:
            for item in cleanup.unused_in(engine):
                in_engines[name, item.kind, item.name] = item
        except StokerError as error:
            say(f"stoker: {error.cause}", error=True)
            say(f"Its containers stay, until `stoker clean --runtime {name}`.", error=True)
            unreachable = True
    old = cleanup.old_runs(runs, older_than * _DAY_S)
    found = [*in_engines.values(), *filter(None, map(cleanup.as_leftover, old))]
    if not found:
        say("Nothing to remove.")
        raise typer.Exit(1 if unreachable else 0)
    print_table(["KIND", "NAME", "WHAT GOES"], ([f.kind, f.name, f.detail] for f in found))
    if wheels := [path for run in old for path in run.path.glob("*/*.whl")]:
        say("\nThese kept wheels go with their runs. Copy any that you need first:")
        say("\n".join(f"  {path}" for path in wheels))
    if not yes and not has_terminal():
        say("\nNothing was removed. `--yes` removes all of the above.")
    elif yes or typer.confirm("\nRemove all of the above?"):
        removed = sum(map(_remove, found))
        say(f"Removed {removed} of {len(found)}.")
        raise typer.Exit(1 if unreachable or removed < len(found) else 0)


def _remove(leftover: "Leftover") -> bool:
    try:
        leftover.remove()
    except StokerError as error:
        say(f"stoker: {error}", error=True)
        return False
    return True
