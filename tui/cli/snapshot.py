"""`stoker snapshot`."""

import shlex
from typing import Annotated

import typer

from tui.cli.options import RunName
from tui.cli.output import say

ImageName = Annotated[
    str | None,
    typer.Option("--image", metavar="NAME", help="The new image. By default, named after the run."),
]


def snapshot(run: RunName = None, image: ImageName = None) -> None:
    """Save a run's prepared container as an image, so that the next build skips its setup."""
    from tui.runs.catalog import find_run
    from tui.runs.snapshot import save_snapshot

    found = find_run(run)
    container, name = save_snapshot(found, image)
    flags = shlex.join(["--runtime", found.plan().runtime, "--image", name])
    say(f"Saved {container} as {name}.\nBuild in it with `stoker build {flags}`.")
