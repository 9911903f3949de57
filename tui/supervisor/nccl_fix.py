"""Retries a smoke test that failed for lack of libnccl, with a request to provide one."""

import os
from pathlib import Path

import msgspec

from tui.base import paths
from tui.base.errors import StokerError, UsageError
from tui.recipes.catalog import find_files, load_recipe
from tui.runs.folder import RunFolder
from tui.runs.state import RunState
from tui.smoke.faults import NCCL_MISSING
from tui.smoke.nccl_fix import REQUEST_FILE, LibncclRequest, Origin
from tui.supervisor.start import retry_run


def can_fix_nccl(state: RunState) -> bool:
    causes = {finding.cause for finding in state.findings}
    wanted = causes & {NCCL_MISSING, "smoke-no-libnccl"}
    return state.state == "failed" and state.stage == "smoke" and bool(wanted)


def fix_nccl(run: RunFolder, origin: Origin = "auto", checkout: str | None = None) -> None:
    """Start the run's smoke stage again, with libnccl provided first. Returns once it is live.

    `auto` takes a copy from the machine, else NVIDIA's wheel. A `checkout` of NCCL is built.
    """
    if not can_fix_nccl(run.state()):
        raise StokerError(
            f"Run {run.id} did not fail its smoke test for lack of libnccl.", "See `stoker status`."
        )
    if run.settings().smoke.nodes > 1:
        raise StokerError("The pods of a test on several nodes are gone.", "Add NCCL to the image.")
    request = LibncclRequest(origin)
    if checkout:
        request = LibncclRequest("build", os.path.abspath(os.path.expanduser(checkout)))
        if not find_files(Path(request.checkout), load_recipe("nccl").content.detect or ()):
            raise UsageError(
                f"{request.checkout} is not a checkout of NCCL.",
                "Get one with `git clone https://github.com/NVIDIA/nccl`.",
            )
    paths.write_atomically(run.path / REQUEST_FILE, msgspec.json.encode(request))
    retry_run(run)
