"""`stoker report`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from tui.base.errors import UsageError
from tui.cli.options import RunName
from tui.cli.output import say


def report(
    run: RunName = None,
    markdown: Annotated[
        bool, Option("--markdown", help="Print Markdown, to paste into a bug report.")
    ] = False,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="A file or folder; - is standard output."),
    ] = None,
) -> None:
    """Write a run's timeline, findings, checklist and versions as one HTML file."""
    from tui.reports import document
    from tui.runs.catalog import find_run

    folder = find_run(run)
    markdown = markdown or (output or "").lower().endswith(".md")
    content = document.render(folder, markdown=markdown).encode()
    if output == "-" or (markdown and output is None):
        sys.stdout.buffer.write(content)
        return
    target = Path(os.path.expanduser(output or "."))
    if target.is_dir():
        target /= f"stoker-{folder.id}.{'md' if markdown else 'html'}"
    try:
        target.write_bytes(content)
    except OSError as error:
        raise UsageError(
            f"Cannot write {target}: {error.strerror}.", "Choose another place with --output."
        ) from None
    say(str(target.absolute()))
