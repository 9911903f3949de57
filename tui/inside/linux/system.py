"""Kernel services that the standard library does not wrap, and changes of identity."""

import contextlib
import os
import sys
from typing import Iterable, Iterator, NamedTuple, Optional, Tuple


class User(NamedTuple):
    uid: int
    gid: int
    groups: Tuple[int, ...]


# None means the agent's own user.
Identity = Optional[User]

_PR_SET_CHILD_SUBREAPER = 36
_IOPRIO_SET = {"x86_64": 251, "aarch64": 30, "riscv64": 30, "ppc64le": 273, "s390x": 282}
_IOPRIO_WHO_PROCESS = 1
# The lowest level of the best-effort class. The idle class could starve a build forever.
_IOPRIO_LOWEST = 2 << 13 | 7
_NICENESS = 10

try:
    import ctypes

    _libc: Optional["ctypes.CDLL"] = ctypes.CDLL(None)
except (ImportError, OSError):
    # A Python built without libffi. Orphans are then found by the run's marker alone.
    _libc = None


def can_adopt_orphans() -> bool:
    return _libc is not None


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies, so that it can be found."""
    if _libc is not None:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def libc_version() -> Optional[str]:
    """Such as `glibc 2.31`. None for another C library."""
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        return None


def exit_code(wait_status: int) -> int:
    """Negative for a signal, as in `subprocess`."""
    return -os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def shell_status(code: int) -> int:
    """An exit code as a shell reports it, with 128 added to a signal's number."""
    return code if code >= 0 else 128 - code


def _set(path: str, value: int) -> None:
    with contextlib.suppress(OSError), open(path, "wb", buffering=0) as file:
        file.write(b"%d" % value)


def volunteer_for_oom_kill() -> None:
    _set("/proc/self/oom_score_adj", 1000)


def lower_priority() -> None:
    """For the leader of a new session, whose descendants inherit it."""
    niceness = max(_NICENESS, os.nice(0))
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, niceness)
    # Where the kernel groups by session, a process's niceness counts only within its own.
    _set("/proc/self/autogroup", niceness)
    number = _IOPRIO_SET.get(os.uname().machine)
    if _libc is not None and number and sys.maxsize > 1 << 32:
        _libc.syscall(*map(ctypes.c_long, (number, _IOPRIO_WHO_PROCESS, 0, _IOPRIO_LOWEST)))


def _set_groups(groups: Iterable[int]) -> None:
    # A user namespace may forbid it, or not map them.
    with contextlib.suppress(OSError):
        os.setgroups(list(groups))


def become(identity: Identity) -> None:
    """Give up root permanently."""
    if identity is not None:
        _set_groups({*os.getgroups(), *identity.groups} - {0})
        os.setgid(identity.gid)
        os.setuid(identity.uid)


@contextlib.contextmanager
def acting_as(identity: Identity) -> Iterator[None]:
    """Without CAP_SYS_PTRACE, root can look into a user's processes only as that user."""
    if identity is None:
        yield
        return
    own_gid, own_groups = os.getegid(), os.getgroups()
    _set_groups({*own_groups, *identity.groups})
    os.setegid(identity.gid)
    os.seteuid(identity.uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        _set_groups(own_groups)
