"""`stoker top`."""

from typing import Annotated

from typer import Option

from tui.cli.options import Json
from tui.cli.output import has_terminal, print_json, say


def top(
    once: Annotated[bool, Option("--once", help="Print one reading, with no full screen.")] = False,
    json: Json = False,
) -> None:
    """Watch this machine: GPUs, RAM, who uses them, and every user's live runs."""
    if has_terminal() and not (once or json):
        from tui.console import open_top

        open_top()
        return

    from tui.reports import overview
    from tui.runs.public import list_public
    from tui.telemetry.monitor import read_machine

    snapshot, runs = read_machine(), list_public()
    if json:
        print_json(overview.as_data(snapshot, runs))
    else:
        say(overview.as_text(snapshot, runs))
