"""Ends processes so that none is left behind, stopped or running."""

import os
import signal
import time
from typing import Callable, List, Set

from . import procfs, system

MARKER_VARIABLE = "STOKER_MARKER"

_POLITE_S = 2.0
# A process that is stuck in a driver outlives SIGKILL.
_GIVE_UP_S = 10.0


def end_all(find: Callable[[], List[int]], wait: Callable[[float], None] = time.sleep) -> Set[int]:
    """SIGTERM, SIGCONT, then SIGKILL, until `find` finds nothing. Returns all that it found."""
    started = time.monotonic()
    asked: Set[int] = set()
    while True:
        alive = find()
        waited_s = time.monotonic() - started
        if not alive or waited_s > _GIVE_UP_S:
            return asked
        fresh = [pid for pid in alive if pid not in asked]
        asked.update(fresh)
        for number in (signal.SIGTERM, signal.SIGCONT):
            for pid in fresh:
                procfs.send(pid, number)
        if waited_s > _POLITE_S:
            for pid in alive:
                procfs.send(pid, signal.SIGKILL)
        wait(0.02)


def own_descendants() -> List[int]:
    return procfs.descendants([os.getpid()], procfs.living())


class Survivors:
    """Finds a run's processes when no living ancestor vouches for them.

    A process belongs to the run if it carries the marker, descends from one that does, or shares
    a session with one. The last two catch jobs that cleared their environment, as Bazel's do.
    """

    def __init__(self, marker: str, identity: system.Identity) -> None:
        self._marker = marker
        self._identity = identity
        self._sessions: Set[int] = set()

    def _is_marked(self, pid: int) -> bool:
        # The interpreter's own arguments come first, and their number varies.
        arguments = procfs.arguments(pid)
        is_agent = ("start", self._marker) in zip(arguments, arguments[1:])
        variable = os.fsencode(f"{MARKER_VARIABLE}={self._marker}")
        return is_agent or variable in procfs.environment(pid)

    def __call__(self) -> List[int]:
        processes = procfs.living()
        own_session = os.getsid(0)
        others = [pid for pid, found in processes.items() if found.session != own_session]
        for identity in {None, self._identity}:
            with system.acting_as(identity):
                self._sessions.update(processes[p].session for p in others if self._is_marked(p))
        # Zero is a session whose leader lives outside this PID namespace.
        self._sessions.discard(0)
        members = [pid for pid in others if processes[pid].session in self._sessions]
        family = members + procfs.descendants(members, processes)
        return sorted(set(family) - {os.getpid()})
