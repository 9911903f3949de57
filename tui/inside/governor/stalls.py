"""Breaks deadlocks: a held job may own a lock or a pipe that the running ones wait for."""

import re
from typing import Dict, List, NamedTuple, Sequence

from ..linux import procfs
from .tree import ProcessJob

_CHECK_EVERY_S = 0.2
# Looking into every process is costly, so active jobs are checked less often.
_RECHECK_ACTIVE_S = 1.0
# Kernel functions in which a process sleeps until another acts.
_WAITS_FOR_PEER = re.compile(
    rb"pipe|fifo|wait_for_partner|lock_|locks_|setlk|futex|unix_|sk_wait|accept|sem|wait_woken"
)
_WAITS_FOR_CHILD = re.compile(rb"do_wait|wait4|waitid|sigsuspend")
# A job that wakes, but uses less of a CPU than this and does not grow, may be polling a lock.
_IDLE_SHARE = 0.3
# How long the running jobs may make no progress before giving way, by what they seem to do.
# Giving way to a job that does not fit may end in an eviction, so that takes longer.
_PATIENCE_S = {"polling": 5.0, "other": 60.0}
_PATIENCE_WHEN_SHORT_S = {"polling": 45.0, "other": 900.0}
_TURN_S = 1.0
_GROWTH = 1.02


class _Activity(NamedTuple):
    cpu_ticks: int
    wakeups: int


def _activity(job: ProcessJob) -> _Activity:
    cpu_ticks = wakeups = 0
    for process in job.processes:
        status = procfs.status(process.pid)
        cpu_ticks += status.cpu_ticks if status else 0
        text = procfs.read(f"/proc/{process.pid}/status")
        wakeups += procfs.field(text, b"voluntary_ctxt_switches:") or 0
    return _Activity(cpu_ticks, wakeups)


def _waits_for_peer(job: ProcessJob, when_hidden: bool) -> bool:
    """Some kernels hide where a process sleeps."""
    places = [procfs.read(f"/proc/{process.pid}/wchan") for process in job.processes]
    places = [place for place in places if not _WAITS_FOR_CHILD.search(place)]
    return bool(places) and all(
        when_hidden if place in (b"", b"0") else _WAITS_FOR_PEER.search(place) for place in places
    )


class Stalls:
    def __init__(self, now: float) -> None:
        self._check_at = self._look_at = now
        self._peaks: Dict[int, int] = {}
        self._blocked: Dict[int, _Activity] = {}
        self._urgent: List[ProcessJob] = []
        self.moved(now)

    def moved(self, now: float) -> None:
        """A job ended or grew, or there is none that the running ones could be waiting for."""
        self._moved_at = self._look_at = now
        self._turn_ends_at = 0.0
        self._activity: Dict[int, _Activity] = {}
        self._cpu_s = 0.0
        self._woke = False
        while self._urgent:
            self._urgent.pop().urgent = False

    def check(self, jobs: Sequence[ProcessJob], now: float, is_short: bool) -> bool:
        """Mark jobs as blocked or awake, or make them take turns. Returns whether it did."""
        if now < self._check_at:
            return False
        self._check_at = now + _CHECK_EVERY_S
        woken = self._wake([job for job in jobs if job.blocked])
        held = [job for job in jobs if job.held]
        running = [job for job in jobs if not job.held and not job.blocked]
        if not held or self._has_grown(running):
            self.moved(now)
        if woken or now - self._moved_at < _CHECK_EVERY_S or now < self._look_at or not running:
            return woken
        before, self._activity = self._activity, {job.id: _activity(job) for job in running}
        if any(job.id not in before for job in running):
            return False
        active = [job for job in running if self._activity[job.id] != before[job.id]]
        ticks = sum(max(0, self._activity[j.id].cpu_ticks - before[j.id].cpu_ticks) for j in active)
        self._cpu_s += ticks / procfs.TICKS_PER_S / len(running)
        self._woke = self._woke or bool(active)
        if not active and self._block(running, now):
            return True
        self._look_at = now + _RECHECK_ACTIVE_S
        return self._take_turns(running, held, now, is_short)

    def _has_grown(self, running: Sequence[ProcessJob]) -> bool:
        """While jobs take turns, each grows a little as it starts, which proves nothing."""
        before = self._peaks
        grown = {j.id for j in running if j.peak > before.get(j.id, j.peak) * _GROWTH}
        self._peaks = {j.id: j.peak if j.id in grown else before.get(j.id, j.peak) for j in running}
        return any(j.id in grown and j.age_s > _TURN_S / 2 for j in running)

    def _wake(self, blocked: Sequence[ProcessJob]) -> bool:
        for job in blocked:
            job.blocked = _activity(job) == self._blocked[job.id]
        self._blocked = {job.id: self._blocked[job.id] for job in blocked if job.blocked}
        return len(self._blocked) < len(blocked)

    def _block(self, running: Sequence[ProcessJob], now: float) -> bool:
        """Blocked jobs are not stopped, since both ends of a FIFO must be in `open` at once."""
        when_hidden = now - self._moved_at > _PATIENCE_S["other"]
        blocked = [job for job in running if _waits_for_peer(job, when_hidden)]
        for job in blocked:
            job.blocked, self._blocked[job.id] = True, self._activity[job.id]
        return bool(blocked)

    def _take_turns(
        self, running: Sequence[ProcessJob], held: Sequence[ProcessJob], now: float, is_short: bool
    ) -> bool:
        quiet_s = now - self._moved_at
        doing = "polling" if self._woke and self._cpu_s < _IDLE_SHARE * quiet_s else "other"
        patience_s = (_PATIENCE_WHEN_SHORT_S if is_short else _PATIENCE_S)[doing]
        if quiet_s < patience_s or now < self._turn_ends_at:
            return False
        self._turn_ends_at, self._look_at = now + _TURN_S, now
        for job in running:
            job.give_way(now)
        if is_short:
            self._urgent = [min(held, key=lambda job: job.queued_at)]
            self._urgent[0].urgent = True
        return True
