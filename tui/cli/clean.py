"""`stoker clean`."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from tui.base.errors import StokerError
from tui.cli.output import has_terminal, print_table, say
from tui.config.settings import RuntimeName, Settings

if TYPE_CHECKING:
    from tui.runs.folder import RunFolder
    from tui.runtimes.leftovers import Leftover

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
    from tui.runs.catalog import list_runs

    runs = list_runs()
    engines = dict(_engines(runs))
    if runtime:
        settings = load_settings({"runtime": runtime}, None)
        engines |= _engine(settings.runtime or "local", settings)
    in_engines, unreachable = _ask(list(engines.values()))
    before = time.time() - older_than * _DAY_S
    old = [run for run in runs if not run.is_live() and run.events_path.stat().st_mtime <= before]
    found = [*in_engines, *filter(None, map(_as_leftover, old))]
    if not found:
        say("Nothing to remove.")
        raise typer.Exit(int(unreachable))
    print_table(["KIND", "NAME", "WHAT GOES"], ([f.kind, f.name, f.detail] for f in found))
    if wheels := [path for run in old for path in run.path.glob("*/*.whl")]:
        say("\nThese kept wheels go with their runs. Copy any that you need first:")
        say("\n".join(f"  {path}" for path in wheels))
    if not yes and not has_terminal():
        say("\nNothing was removed. `--yes` removes all of the above.")
    elif yes or typer.confirm("\nRemove all of the above?"):
        removed = sum(map(_remove, found))
        say(f"Removed {removed} of {len(found)}.")
        raise typer.Exit(int(unreachable or removed < len(found)))


def _engine(runtime: RuntimeName, settings: Settings) -> dict[object, tuple[RuntimeName, Settings]]:
    addresses = {
        "docker": settings.docker.context,
        "lxd": settings.lxd.client,
        "kubernetes": (settings.kubernetes.context, settings.kubernetes.namespace),
    }
    return {(runtime, addresses[runtime]): (runtime, settings)} if runtime in addresses else {}


def _engines(runs: list["RunFolder"]) -> Iterator[tuple[object, tuple[RuntimeName, Settings]]]:
    """Only those that a run has tried to launch in, so that no cluster is called without need."""
    for run in runs:
        with contextlib.suppress(StokerError):
            request = run.request()
            runtime, settings = request.plan.runtime, request.settings
            if runtime == "local" or settings.container:
                continue
            state = run.state()
            if place := state.placement:
                pinned = replace(
                    settings.kubernetes, context=place.context, namespace=place.namespace
                )
                yield from _engine(runtime, replace(settings, kubernetes=pinned)).items()
            elif state.state in ("interrupted", "stopped") and state.stage == "launch":
                yield from _engine(runtime, settings).items()


def _ask(engines: list[tuple[RuntimeName, Settings]]) -> tuple[list["Leftover"], bool]:
    from tui.runtimes import leftovers

    found, unreachable = {}, False
    for runtime, settings in engines:
        try:
            for item in leftovers.find(runtime, settings):
                found[runtime, item.kind, item.name] = item
        except StokerError as error:
            say(f"stoker: {error.cause}", error=True)
            say(f"Its containers stay, until `stoker clean --runtime {runtime}`.", error=True)
            unreachable = True
    return list(found.values()), unreachable


def _as_leftover(run: "RunFolder") -> "Leftover | None":
    from tui.runtimes.leftovers import Leftover

    try:
        state = run.state()
    except StokerError:
        return None
    contents = "its log and its wheel" if state.wheel else "its log"
    detail = f"{contents} ({state.state}, {state.source})"
    return Leftover("run", run.id, detail, partial(_remove_run, run))


def _remove_run(run: "RunFolder") -> None:
    from tui.base import locks

    lock = locks.acquire(run.lock_path)
    if lock is None:
        raise StokerError(f"Run {run.id} stays: it has just been retried.")
    try:
        # In the user's own container, this takes only the run's folder.
        with contextlib.suppress(StokerError):
            if run.settings().container:
                run.runtime().remove()
        # Bazel and Go leave folders that cannot be written to.
        for folder, _, _ in os.walk(run.path):
            os.chmod(folder, 0o700)
        shutil.rmtree(run.path)
    except OSError as error:
        raise StokerError(f"Cannot remove {error.filename}: {error.strerror}") from None
    finally:
        os.close(lock)


def _remove(leftover: "Leftover") -> bool:
    try:
        leftover.remove()
    except StokerError as error:
        say(f"stoker: {error}", error=True)
        return False
    return True
