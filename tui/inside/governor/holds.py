"""Holds jobs where that is safe, and remembers the holds that could have made a job fail."""

from collections import deque
from typing import Deque, Dict, NamedTuple, Optional, Set

from . import safety
from .complaints import Complaints
from .process import Process, ProcessJob
from .tree import ProcessTree

# A shorter stop is no more than a busy machine causes.
_HARMFUL_S = 1.0
# A job whose timer ran out fails as soon as it continues.
_SOON_AFTER_S = 2.0
_MOST_REMEMBERED = 200


class _Stop(NamedTuple):
    process: Process
    name: str
    began_at: float
    by_pause: bool
    deadline: str
    ended_at: float = 0


class Holds:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._unconfirmed: Set[ProcessJob] = set()
        self._present: Dict[Process, _Stop] = {}
        self._past: Deque[_Stop] = deque(maxlen=_MOST_REMEMBERED)

    def hold(self, job: ProcessJob, now: float, whatever_it_waits_for: bool = False) -> None:
        """A job with a deadline is marked as such, and left to run unless that is overruled."""
        deadline = safety.deadline_of(job.processes)
        job.has_deadline = bool(deadline)
        if deadline and not whatever_it_waits_for:
            self._tree.jobs_changed = True
            return
        self._tree.hold(job, True)
        if not deadline:
            self._unconfirmed.add(job)
        if deadline or job.compiler is None:
            self._present[job.root] = _Stop(job.root, job.name, now, False, deadline)

    def release(self, job: ProcessJob, now: float) -> None:
        self._tree.hold(job, False)
        self._continued(job.root, now)

    def _continued(self, process: Process, now: float) -> None:
        stop = self._present.pop(process, None)
        if stop and now - stop.began_at >= _HARMFUL_S:
            self._past.append(stop._replace(ended_at=now))

    def pause(self, paused: bool, now: float) -> None:
        tree = self._tree
        if paused == tree.paused:
            return
        if paused:
            for job in [job for job in tree.jobs.values() if not job.held]:
                deadline = safety.deadline_of(job.processes)
                if deadline or job.compiler is None:
                    self._present[job.root] = _Stop(job.root, job.name, now, True, deadline)
            for process in [p for p in tree.processes.values() if not p.job and not p.is_tool]:
                deadline = safety.deadline_of([process])
                if deadline:
                    self._present[process] = _Stop(process, process.name, now, True, deadline)
        else:
            for process in [process for process in self._present if not process.job]:
                self._continued(process, now)
        tree.pause(paused)

    def review(self) -> None:
        """Deadlines end. Others show only after a hold, in a process that was unknown or awake."""
        jobs = self._tree.jobs.values()
        unconfirmed = [job for job in jobs if job.held and job in self._unconfirmed]
        self._unconfirmed = {job for job in unconfirmed if safety.may_hide_deadline(job.processes)}
        for job in unconfirmed + [job for job in jobs if job.has_deadline and not job.held]:
            had_deadline = job.has_deadline
            job.has_deadline = bool(safety.deadline_of(job.processes))
            self._tree.jobs_changed |= job.has_deadline != had_deadline
        for process in [process for process in self._present if process.ended_at is not None]:
            del self._present[process]

    def possible_cause(self, complaints: Complaints, failed_at: float) -> str:
        """A sentence on the hold or pause that may have made the step fail, if there was one."""
        stop = self._last_suspicious(complaints, failed_at)
        if stop is None:
            return ""
        how = "was paused" if stop.by_pause else "was held by Stoker"
        waiting = f" while it had {stop.deadline}" if stop.deadline else ""
        advice = (
            "`stoker retry` tries it again."
            if stop.by_pause
            else "With a `-j` of your own, no higher than the job limit, no job waits its turn."
        )
        return (
            f"`{stop.name}` {how} for {stop.ended_at - stop.began_at:.0f} s{waiting}. That may "
            f"have caused this failure, since timeouts run on meanwhile. {advice}"
        )

    def _last_suspicious(self, complaints: Complaints, failed_at: float) -> Optional[_Stop]:
        for stop in reversed(self._past):
            ended_at = stop.process.ended_at or failed_at
            is_near_failure = (
                complaints.may_be_about(ended_at)
                if complaints.targets
                else failed_at - ended_at < _SOON_AFTER_S
            )
            if is_near_failure and (stop.deadline or ended_at - stop.ended_at < _SOON_AFTER_S):
                return stop
        return None
