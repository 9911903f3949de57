"""Time that does not count a pause, and children that cannot get away."""

import contextlib
import ctypes
import os
import signal
import time
from typing import List, Optional

POLL_S = 0.05
_LONGEST_TICK_S = 1.0
_PR_SET_CHILD_SUBREAPER = 36


class Deadline:
    """Counts only the time that this process is awake, so that pausing a run is not a hang."""

    def __init__(self, seconds: float) -> None:
        self._left_s = seconds
        self._last = time.monotonic()

    def wait(self, seconds: float = POLL_S) -> bool:
        """Sleep briefly. False once the time is up."""
        time.sleep(seconds)
        now = time.monotonic()
        self._left_s -= min(now - self._last, seconds + _LONGEST_TICK_S)
        self._last = now
        return self._left_s > 0


def sleep(seconds: float) -> None:
    deadline = Deadline(seconds)
    while deadline.wait():
        pass


def _stat(pid: int) -> Optional[List[bytes]]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split() or None
    except OSError:
        return None


def state_of(pid: int) -> str:
    """The kernel's letter for it. A process that is gone counts as a zombie."""
    stat = _stat(pid)
    return stat[0].decode() if stat else "Z"


def wait_for_exit(pid: int) -> int:
    """The child's exit code, as `describe_exit` takes it."""
    status = os.waitpid(pid, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def describe_exit(code: int) -> str:
    """`code` is negative for a signal, as in `subprocess`."""
    if code >= 0:
        return f"exited with status {code}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def adopt_orphans() -> None:
    """Launchers put ranks in sessions of their own, which would otherwise outlive them."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> List[int]:
    stats = ((int(name), _stat(int(name))) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid, stat in stats if stat and int(stat[1]) == os.getpid()]


def kill_descendants() -> None:
    """Gives up after a while, because a process that is stuck in a driver outlives SIGKILL."""
    deadline = Deadline(20)
    children = _children()
    while children and deadline.wait(0.01):
        for pid in children:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        children = _children()
