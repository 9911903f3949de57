"""The commands that open a run."""

from typing import Annotated

from typer import Exit, Option

from tui.base.errors import UsageError
from tui.cli.options import Plain, RunName
from tui.cli.output import has_terminal


def open_here() -> None:
    """What `stoker` does with no command."""
    from tui.runs.catalog import live_run_here

    if live := live_run_here():
        attach(live.id)
    elif has_terminal():
        from tui.config.load import load_settings
        from tui.console import open_console

        open_console(settings=load_settings())
    else:
        raise UsageError(
            "The console needs a terminal, and no run is live in this folder.",
            "Try `stoker check`, `stoker build` or `stoker --help`.",
        )


def attach(
    run: RunName = None,
    readonly: Annotated[bool, Option("--readonly", help="Watch, with no control keys.")] = False,
    plain: Plain = False,
) -> None:
    """Open the console on a live or finished run."""
    from tui.cli.watch import watch
    from tui.runs.catalog import find_run

    watch(find_run(run), plain=plain, stops_on_interrupt=False, readonly=readonly)


def shell(run: RunName = None) -> None:
    """Open a shell in the run's container, with its wheel installed."""
    from tui.runs.catalog import find_run

    raise Exit(find_run(run).runtime().shell())
