"""Commands on the host. Each is a plumbum command, made from a list of arguments.

plumbum binds the arguments, variables and folder, and starts the process. The wait in `run` is
ours, because plumbum's timeout kills only the first process and then waits for its output to
close. A child, such as git's HTTPS helper, would keep it open, so `run` kills the process group.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from plumbum.commands.base import BoundEnvCommand
from plumbum.machines.local import LocalCommand, LocalMachine

from tui.base.errors import StokerError
from tui.base.text import last_line

NOT_FOUND = 127
TIMED_OUT = 124

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Completed:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def reason(self) -> str:
        """Why the command failed, in one line."""
        return last_line(self.stderr) or last_line(self.stdout) or f"exit status {self.exit_code}"

    def require(self, failure: str, next_step: str = "") -> None:
        """Raise `StokerError` unless it succeeded. `failure` begins the message."""
        if not self.ok:
            raise StokerError(f"{failure}: {self.reason}", next_step)


class _BareMachine(LocalMachine):
    """Unlike plumbum's `local`, it does not add the variables that were set at import time."""

    env = cast(Any, {})


class _HostCommand(LocalCommand):
    machine = _BareMachine()


def spawn(
    argv: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    **popen_options: Any,
) -> "subprocess.Popen[bytes]":
    """Start a command with `env` added to ours. Streams are pipes unless the options say otherwise.

    Raises `StokerError` when the program cannot be started.
    """
    variables = {**os.environ, **(env or {})}
    name, search_path = argv[0], variables.get("PATH", os.defpath)
    program = name if "/" in name else shutil.which(name, path=search_path)
    if not program:
        raise StokerError(f"{name}: command not found")
    try:
        bound = _HostCommand(os.path.abspath(program))[tuple(argv[1:])]
        # This is `with_env` and `with_cwd` in one, and it also takes a variable named `self`.
        command = BoundEnvCommand(bound, variables, str(cwd or "."))
        return cast("subprocess.Popen[bytes]", command.popen(**popen_options))
    except OSError as error:
        raise StokerError(f"{name}: {error.strerror}") from None


def run_on_terminal(
    argv: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: str | None = None
) -> int:
    """Run with this process's own streams, and return the exit status."""
    return spawn(argv, env=env, cwd=cwd, stdin=None, stdout=None, stderr=None).wait()


@cache
def _ending_with_caller() -> Callable[[], object] | None:
    """For a new process: have the kernel end it if the thread that waits for it dies."""
    try:
        import ctypes
    except ImportError:
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


def run(
    argv: Sequence[str],
    *,
    timeout_s: float | None = 30,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
) -> Completed:
    """Run to the end. Never raises: see `NOT_FOUND` and `TIMED_OUT`."""
    try:
        process = spawn(
            argv, env=env, cwd=cwd, start_new_session=True, preexec_fn=_ending_with_caller()
        )
    except StokerError as error:
        return Completed(NOT_FOUND, "", error.cause)
    try:
        stdout, stderr = process.communicate(stdin, timeout_s)
    except BaseException as error:
        # Ctrl-C does not reach the new session, so the group is killed for that too. It is not
        # waited for, because a process that is stuck in a driver survives SIGKILL.
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        if not isinstance(error, subprocess.TimeoutExpired):
            raise
        return Completed(TIMED_OUT, "", f"{argv[0]} gave no answer in {timeout_s:g} s")
    return Completed(
        process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")
    )
