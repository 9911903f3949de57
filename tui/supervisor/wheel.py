"""Keeps a build's wheel on the host, with a record of how it was made."""

import json
from pathlib import Path, PurePosixPath

import msgspec

from tui import __version__
from tui.base import paths
from tui.base.errors import StokerError
from tui.cuda.streams import sha256_of
from tui.model.plan import Plan
from tui.runs.events import Inspected, WheelKept
from tui.runs.folder import RunFolder
from tui.runtimes.base import Runtime

_WORK_PREFIX = "$STOKER_WORK/"


def newest_match(runtime: Runtime, folder: str, pattern: str) -> str | None:
    """The latest file in the runtime that fits a glob. `folder` is taken literally."""
    found: str | None = runtime.call(
        "tree_files.newest_match", f"Cannot look for {pattern}", folder=folder, pattern=pattern
    )
    return found


def keep_wheel(run: RunFolder, runtime: Runtime, pattern: str) -> WheelKept:
    placement = runtime.placement
    folder = placement.work if pattern.startswith(_WORK_PREFIX) else placement.source
    built = newest_match(runtime, folder, pattern.removeprefix(_WORK_PREFIX))
    if built is None:
        raise StokerError(
            f"The build succeeded, but left no wheel at {pattern}.",
            "Check the recipe's `wheel` against where the build writes it.",
        )
    kept = paths.private_folder(run.path / "wheels") / PurePosixPath(built).name
    runtime.copy_out(built, kept)
    checksum = sha256_of(kept)
    Path(f"{kept}.sha256").write_text(f"{checksum}  {kept.name}\n")
    return WheelKept(path=str(kept), sha256=checksum, runtime_path=built)


def write_record(run: RunFolder, runtime: Runtime, kept: WheelKept, inspected: Inspected) -> None:
    sealed = run.request()
    record = {
        "wheel": Path(kept.path).name,
        "sha256": kept.sha256,
        "run": run.id,
        "stoker": __version__,
        "origin": sealed.settings.origin,
        **_provenance(sealed.plan, runtime),
        "built_with": inspected.built_with,
        "contents": msgspec.to_builtins(inspected.contents),
    }
    Path(f"{kept.path}.json").write_text(json.dumps(record, indent=2) + "\n")


def _provenance(sealed: Plan, runtime: Runtime) -> dict[str, object]:
    def git(*arguments: str) -> str | None:
        command = ["git", "-C", runtime.placement.source, *arguments]
        answer = runtime.run(command, env=runtime.environment(), timeout_s=60)
        return answer.stdout.strip() if answer.ok else None

    commit = git("rev-parse", "HEAD")
    changes = git("status", "--porcelain", "--untracked-files=no") if commit else None
    return {
        "commit": commit,
        "modified": None if changes is None else bool(changes),
        "recipe": sealed.recipe,
        "options": sealed.options,
        "runtime": sealed.runtime,
        "image": sealed.image,
        "image_digest": runtime.placement.image_digest,
    }
