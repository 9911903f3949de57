"""Starts a supervisor that outlives the terminal, the tmux pane and an upgrade of Stoker."""

import contextlib
import os
import re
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
from tui.base.users import user_name
from tui.runs.folder import RunFolder
from tui.runs.request import Request

CODE_FOLDER = "code"
_ENTRY = "from tui.supervisor.main import main\n\nmain()\n"
_NO_LIMIT = 1 << 60


def wants_own_scope(cgroups: str, lingering: bool, memory_limited: bool) -> bool:
    """Whether a systemd scope of its own makes a run safer. `cgroups` is /proc/self/cgroup.

    A tmux pane's scope is stopped whole after one OOM kill. A login's scope may be killed at
    logout, but so is the user's manager unless the user lingers. A limit that someone put
    around Stoker is never escaped.
    """
    in_manager = re.search(r"/user@\d+\.service/", cgroups)
    in_login = re.search(r"/session-\w+\.scope$", cgroups, re.MULTILINE)
    return not memory_limited and bool(in_manager or (in_login and lingering))


def _own_group_limits_memory(cgroups: str) -> bool:
    for line in cgroups.splitlines():
        _, controllers, group = line.split(":", 2)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                if int(Path(f"/sys/fs/cgroup/{controllers}{group}/{name}").read_text()) < _NO_LIMIT:
                    return True
    return False


def _scope_prefix() -> list[str]:
    try:
        cgroups = Path("/proc/self/cgroup").read_text()
    except OSError:
        return []
    lingering = os.path.exists(f"/var/lib/systemd/linger/{user_name(os.getuid())}")
    if not wants_own_scope(cgroups, lingering, _own_group_limits_memory(cgroups)):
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
    """Hand over the socket and locks. The request, with its secrets, goes by a pipe."""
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
        # After Ctrl-C here, the run would go on with nobody told of it.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(starter.pid, signal.SIGKILL)
        raise
    if starter.returncode:
        said = crash_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise StokerError(
            f"The run's supervisor did not start: {said or f'exit status {starter.returncode}'}",
            "If memory is not short, install Stoker again.",
        )
