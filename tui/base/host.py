"""Commands on the host. Every one goes through plumbum, as a list of arguments."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from plumbum import CommandNotFound, local

from tui.base.errors import StokerError
from tui.base.text import last_line

NOT_FOUND = 127
TIMED_OUT = 124

_PR_SET_PDEATHSIG = 1
_ENVIRONMENT_LOCK = threading.Lock()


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
    try:
        # plumbum keeps one environment for all threads, as it was at import.
        with _ENVIRONMENT_LOCK:
            local.env.clear()
            local.env.update({**os.environ, **(env or {})})
            process = local[argv[0]].popen(argv[1:], cwd=str(cwd or "."), **popen_options)
    except CommandNotFound:
        raise StokerError(f"{argv[0]}: command not found") from None
    except OSError as error:
        raise StokerError(f"{argv[0]}: {error.strerror}") from None
    return cast("subprocess.Popen[bytes]", process)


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
        # Ctrl-C does not reach its session. No wait: one stuck in a driver outlives SIGKILL.
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        if not isinstance(error, subprocess.TimeoutExpired):
            raise
        return Completed(TIMED_OUT, "", f"{argv[0]} gave no answer in {timeout_s:g} s")
    return Completed(
        process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")
    )
