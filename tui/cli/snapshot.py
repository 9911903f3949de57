"""`stoker snapshot`."""

import shlex
from typing import Annotated

import typer

from tui.base.errors import StokerError, UsageError
from tui.cli.options import RunName
from tui.cli.output import say

ImageName = Annotated[
    str | None,
    typer.Option("--image", metavar="NAME", help="The new image. By default, named after the run."),
]


def snapshot(run: RunName = None, image: ImageName = None) -> None:
    """Save a run's prepared container as an image, so that the next build skips its setup."""
    from tui.runs.catalog import find_run
    from tui.runtimes import ownership
    from tui.runtimes.container import ContainerRuntime

    found = find_run(run)
    runtime = found.runtime()
    if not isinstance(runtime, ContainerRuntime):
        raise UsageError(
            f"Run {found.id} had no container.", "Build with `--runtime docker` or `--runtime lxd`."
        )
    if any(stage.name == "setup" and stage.status != "done" for stage in found.state().stages):
        raise StokerError(
            f"Run {found.id} has not finished its setup.", "Wait for it, or `stoker retry`."
        )
    # Other steps write to the run's own folder or to the source, which an image does not hold.
    steps = [step for step in runtime.plan.steps if step.stage == "setup" and step.as_root]
    name = image or f"stoker-{ownership.slug(runtime.plan.recipe, 'build')}-{found.id}"
    runtime.snapshot(name, [ownership.setup_key(step) for step in steps])
    flags = shlex.join(["--runtime", runtime.plan.runtime, "--image", name])
    say(f"Saved {runtime.name} as {name}.\nBuild in it with `stoker build {flags}`.")
