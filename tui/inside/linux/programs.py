"""Runs a program in a process group of its own, so that its children can be killed with it."""

import contextlib
import os
import signal
import subprocess
from typing import Any, NamedTuple, Optional, Sequence

NOT_FOUND = 127
TIMED_OUT = 124


class ProgramResult(NamedTuple):
    # Negative for a signal.
    exit_code: int
    stdout: str = ""
    stderr: str = ""


class Program:
    """It starts at once. `options` are for `Popen`; by default both outputs are captured."""

    def __init__(self, argv: Sequence[str], **options: Any) -> None:
        self._name = argv[0]
        self._child: Optional["subprocess.Popen[bytes]"] = None
        streams: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self._child = subprocess.Popen(argv, start_new_session=True, **{**streams, **options})
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError) and not os.path.exists(argv[0])
            self._start_error = "command not found" if is_missing else error.strerror

    def finish(self, timeout_s: Optional[float] = None, stdin: bytes = b"") -> ProgramResult:
        if self._child is None:
            return ProgramResult(NOT_FOUND, "", f"{self._name}: {self._start_error}")
        try:
            outputs = self._child.communicate(stdin, timeout_s)
        except subprocess.TimeoutExpired:
            # It is not waited for, since a program that is stuck in a driver outlives SIGKILL.
            self.kill()
            return ProgramResult(TIMED_OUT, "", f"{self._name} gave no answer in {timeout_s:g} s")
        return ProgramResult(self._child.returncode, *(os.fsdecode(o or b"") for o in outputs))

    def kill(self, signal_number: int = signal.SIGKILL) -> None:
        if self._child and self._child.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._child.pid, signal_number)
