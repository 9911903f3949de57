"""Whether a process can run, and if not, what it waits for."""

import os
import re
import signal
from typing import Optional

from . import procfs

# Kernel functions in which a process sleeps until another acts.
_PEER = re.compile(
    rb"pipe|fifo|wait_for_partner|lock_|locks_|setlk|futex|unix_|sk_wait|accept|sem|wait_woken"
)
_CHILD = re.compile(rb"do_wait|wait4|waitid|sigsuspend")
# Those that do not say whether it has a timeout, so that only its system call does. A process that
# was stopped while asleep, or before it ran again, still shows that call.
_POLL_OR_STOP = re.compile(rb"schedule_timeout|hrtimeout|do_select|do_sys_poll|ep_poll|signal")
_MACHINE = os.uname().machine
# The system calls nanosleep and clock_nanosleep.
_SLEEPS = {"x86_64": (35, 230), "aarch64": (101, 115)}.get(_MACHINE, ())
# For the system calls poll, select, epoll_wait and their variants: which argument is the timeout,
# and its value when there is none.
_NEVER = 0xFFFFFFFF
_TIMEOUTS = {
    "x86_64": {
        7: (3, _NEVER),
        23: (5, 0),
        232: (4, _NEVER),
        270: (5, 0),
        271: (3, 0),
        281: (4, _NEVER),
    },
    "aarch64": {22: (4, _NEVER), 72: (5, 0), 73: (3, 0)},
}.get(_MACHINE, {})


def can_run(pid: int) -> bool:
    """Whether any of its threads has a CPU, waits for one, or waits for a disk."""
    for thread in procfs.entries(pid, "task"):
        state = procfs.read(f"/proc/{pid}/task/{thread}/stat", 256).rpartition(b") ")[2][:1]
        if state in (b"R", b"D"):
            return True
    return False


def wakeups(pid: int) -> int:
    return procfs.field(procfs.read(f"/proc/{pid}/status"), b"voluntary_ctxt_switches:") or 0


def sleeps_on(pid: int) -> Optional[str]:
    """`child`, `peer`, `timer` or `other`. None if it runs, or the kernel hides the place."""
    place = procfs.read(f"/proc/{pid}/wchan")
    if place in (b"", b"0"):
        return None
    if b"nanosleep" in place:
        return "timer"
    if _POLL_OR_STOP.search(place):
        return _call_waits_for(pid)
    return "child" if _CHILD.search(place) else "peer" if _PEER.search(place) else "other"


def _call_waits_for(pid: int) -> str:
    call = procfs.read(f"/proc/{pid}/syscall").split()
    number = int(call[0]) if call and call[0].isdigit() else -1
    if number not in _TIMEOUTS:
        return "timer" if number in _SLEEPS else "other"
    index, never = _TIMEOUTS[number]
    return "peer" if int(call[index], 16) & _NEVER == never else "timer"


def has_timer(pid: int) -> bool:
    return bool(procfs.read(f"/proc/{pid}/timers"))


def expects_alarm(pid: int) -> bool:
    """The kernel does not show `alarm` timers, only that a process has a handler for them."""
    caught = re.search(rb"SigCgt:\s*(\w+)", procfs.read(f"/proc/{pid}/status"))
    return bool(caught and int(caught.group(1), 16) >> (signal.SIGALRM - 1) & 1)


def has_connection(pid: int) -> bool:
    """Whether it has a network socket. Local sockets, which also serve as pipes, do not count."""
    sockets = [n for n, name in procfs.descriptors(pid).items() if name.startswith("socket:")]
    return any(_protocol(pid, number).startswith((b"TCP", b"UDP")) for number in sockets)


def _protocol(pid: int, descriptor: int) -> bytes:
    try:
        return os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname")
    except OSError:
        return b""


def owns_lock(pid: int) -> bool:
    return any(
        b"lock:" in procfs.read(f"/proc/{pid}/fdinfo/{n}") for n in procfs.entries(pid, "fd")
    )
