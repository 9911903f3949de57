"""Starts a supervisor that outlives the terminal, the tmux pane and an upgrade of Stoker."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

import tui
from tui.base import host, paths
from tui.base.errors import StokerError
from tui.base.text import last_line
from tui.base.users import user_name
from tui.inside.linux import cgroups
from tui.inside.linux.files import read_text
from tui.runs.folder import RunFolder
from tui.runs.request import Request

CODE_FOLDER = "code"
_ENTRY = "from tui.supervisor.main import main\n\nmain()\n"


def wants_own_scope(lingering: bool, proc: str = "/proc") -> bool:
    """Whether a systemd scope of its own makes a run safer.

    A tmux pane's scope is stopped whole after one OOM kill. A login's scope may be killed at
    logout, but so is the user's manager unless the user lingers. A run never moves out from under
    a memory limit. One on the user's whole slice applies to the new scope too.
    """
    left_behind = [
        folder
        for folder in cgroups.enclosing("memory", proc)
        if cgroups.in_user_manager(folder) or cgroups.in_login_session(folder)
    ]
    if any(map(cgroups.memory_limits, left_behind)):
        return False
    groups = read_text(f"{proc}/self/cgroup")
    return cgroups.in_user_manager(groups) or (lingering and cgroups.in_login_session(groups))


def _scope_prefix() -> list[str]:
    if not wants_own_scope(os.path.exists(f"/var/lib/systemd/linger/{user_name(os.getuid())}")):
        return []
    scope = ["systemd-run", "--user", "--scope", "--quiet"]
    # Scopes have had an OOM policy since systemd 253; older ones refuse it and need none.
    for prefix in ([*scope, "--property=OOMPolicy=continue"], scope):
        if host.run([*prefix, "true"], timeout_s=5).ok:
            return prefix
    return []


def _freeze_code(run: RunFolder) -> Path:
    """The supervisor reads modules and scripts hours after it starts, so it gets its own copy."""
    code = run.path / CODE_FOLDER
    shutil.rmtree(code, ignore_errors=True)
    shutil.copytree(
        Path(tui.__file__).parent, code / "tui", ignore=shutil.ignore_patterns("console")
    )
    (code / "__main__.py").write_text(_ENTRY)
    return code


def spawn_supervisor(run: RunFolder, request: Request, listener: int, locks: Sequence[int]) -> None:
    """Pass on the socket and the locks. The request holds secrets, so it goes through a pipe."""
    descriptors = [listener, *locks]
    code = _freeze_code(run)
    # The supervisor works in the run folder, where a relative home would mean another place.
    home = {"STOKER_HOME": str(paths.state_home())} if os.environ.get("STOKER_HOME") else {}
    crash_path = run.path / "supervisor.log"
    with crash_path.open("ab") as crash_log:
        starter = host.spawn(
            [*_scope_prefix(), sys.executable, str(code), *map(str, descriptors)],
            env=home,
            cwd=run.path,
            stdout=subprocess.DEVNULL,
            stderr=crash_log,
            pass_fds=descriptors,
            start_new_session=True,
        )
    try:
        starter.communicate(msgspec.json.encode(request))
    except BaseException:
        # After Ctrl-C here, the run would continue without anyone knowing its id.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(starter.pid, signal.SIGKILL)
        raise
    if starter.returncode:
        said = last_line(crash_path.read_text(errors="replace"))
        raise StokerError(
            f"The run's supervisor did not start: {said or f'exit status {starter.returncode}'}",
            "If memory is not short, install Stoker again.",
        )
