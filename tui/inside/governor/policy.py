"""Decides which jobs run, which are held and which are ended: a pure function of a snapshot.

A job starts if, with the expected curves of those that run, memory will not run out. It keeps
running while it is safe: while there is still an order in which the started jobs can finish.
"""

import math
from itertools import repeat
from operator import add, attrgetter, sub
from typing import FrozenSet, Iterable, List, NamedTuple, Optional, Sequence, Tuple, TypeVar

from .job import Job

# To start, a job must leave this share of the budget free, and more the more is in doubt. A
# surprise is absorbed by many small jobs but jams a few large ones, so doubt counts squared.
_SPARE = 0.02
_CAUTION = 11.0
# The share of a job's cautious need that the others must leave it. All are seldom surprises.
_SAFETY = 0.25
# A job that needs less than this share of its size is nearly grown.
_NEARLY = 0.5
# A job may pass one that waits if it is lighter by this factor.
_PASSING = 3
# Jobs that have stopped growing may run this far into the reserve, as a share of the budget.
_OVERDRAFT = 0.015
# Jobs are ended only if together they hold this share of a shortfall.
_WORTH_ENDING = 0.1
# A job spends its life growing, so on average it has this share of its peak.
_FILL = 0.6
# Of the budget, the most that is kept for light jobs.
_MOST_FOR_LIGHT_JOBS = 0.5
# Once held jobs have this share of the budget, they keep their slots: new jobs in their places
# would be held half grown in turn, until no job had the room to finish.
_JAMMED = 0.15


class Demand(NamedTuple):
    """One job, and what is expected of it if it runs from now on."""

    id: int
    memory: int
    # The most that it has had so far.
    peak: int = 0
    started: bool = False
    # Lower goes first among the jobs that have not started.
    rank: float = 0
    # It runs whether or not it fits.
    urgent: bool = False
    # It has been passed for long enough.
    overdue: bool = False
    # Its expected memory at a series of moments, the same for all jobs. It falls to zero.
    future: Sequence[float] = ()
    # The largest of those.
    size: float = 0
    # By how much that may well be wrong.
    doubt: float = 0
    # What it is unlikely to grow by more than: in all, and before the next decision.
    need: float = 0
    near_need: float = 0
    # Whether enough jobs like it have finished for all this to be more than a guess.
    founded: bool = True
    # Whether it has not grown for a while.
    settled: bool = False
    # What ending it would throw away.
    work_s: float = 0


class Snapshot(NamedTuple):
    jobs: Sequence[Demand]
    limit: int
    # What the jobs may grow by, together.
    room: float
    # What must be given back at once.
    shortfall: int = 0
    draining: bool = False


class Decision(NamedTuple):
    """Every other job is held."""

    run: FrozenSet[int]
    evict: Tuple[int, ...] = ()
    # The first job that could have a slot, and waits for memory.
    first_in_line: Optional[int] = None


_Queued = TypeVar("_Queued", Demand, Job)


def _queue(jobs: Sequence[_Queued], draining: bool) -> List[_Queued]:
    # A held job keeps its memory, so the largest are the dearest to hold. One that is between two
    # large phases keeps its place, or it would be the last to finish.
    queue = sorted([job for job in jobs if job.started], key=attrgetter("peak"), reverse=True)
    if not draining:
        queue += sorted([job for job in jobs if not job.started], key=attrgetter("rank"))
    return sorted(queue, key=attrgetter("urgent"), reverse=True)


def decide_by_slots(jobs: Sequence[_Queued], limit: int, draining: bool) -> Decision:
    """For when memory is no concern."""
    return Decision(frozenset([job.id for job in _queue(jobs, draining)[:limit]]))


def decide(snapshot: Snapshot) -> Decision:
    queue = _queue(snapshot.jobs, snapshot.draining)
    if snapshot.shortfall:
        return _give_back(snapshot, queue)
    return _Admission(snapshot, queue).decide() if queue else Decision(frozenset())


def _give_back(snapshot: Snapshot, queue: Sequence[Demand]) -> Decision:
    """End the jobs that cover the shortfall for the least work lost. One is always spared."""
    candidates = sorted(snapshot.jobs, key=lambda job: job.memory * (job.work_s + 0.1))
    spared = candidates.pop() if candidates else None
    candidates = [job for job in candidates if job.memory > 0]
    victims: List[Demand] = []
    shortfall = snapshot.shortfall
    # Ending jobs that hold next to nothing would fail the build and help no one.
    is_useful = sum(job.memory for job in candidates) >= shortfall * _WORTH_ENDING
    while is_useful and shortfall > 0 and candidates:
        victim = min(candidates, key=lambda job: (job.work_s + 0.1) / min(job.memory, shortfall))
        candidates.remove(victim)
        victims.append(victim)
        shortfall -= victim.memory
    # A large victim may have made small ones needless.
    for victim in sorted(victims, key=attrgetter("work_s"), reverse=True):
        if shortfall + victim.memory <= 0:
            victims.remove(victim)
            shortfall += victim.memory
    run = frozenset(job.id for job in queue if job is spared)
    return Decision(run, tuple(victim.id for victim in victims))


class _Admission:
    def __init__(self, snapshot: Snapshot, queue: Sequence[Demand]) -> None:
        self._queue = queue
        self._limit = snapshot.limit
        self._room = snapshot.room
        self._budget = max(1.0, snapshot.room + sum(job.memory for job in snapshot.jobs))
        # At each moment, if the chosen jobs run and the others stay as they are.
        self._free = [snapshot.room] * len(queue[0].future)
        self._variance = 0.0
        # What further jobs may take now without endangering those before them.
        self._spare = snapshot.room
        self._run: List[int] = []
        self._first_in_line: Optional[int] = None
        self._passes_below = math.inf

    def decide(self) -> Decision:
        for job in [job for job in self._queue if job.urgent][: self._limit]:
            self._choose(job)
        rest = [job for job in self._queue if not job.urgent]
        started = [job for job in rest if job.started]
        waiting = [job for job in rest if not job.started]
        slots = self._limit - len(self._run)
        self._keep(started[:slots])
        running = set(self._run)
        if sum([job.memory for job in started if job.id not in running]) > _JAMMED * self._budget:
            waiting = waiting[: max(0, slots - len(started))]
        self._start(started[slots:] + waiting)
        return Decision(frozenset(self._run), (), self._first_in_line)

    def _choose(self, job: Demand) -> None:
        self._free = [free + job.memory - size for free, size in zip(self._free, job.future)]
        self._variance += job.doubt**2
        self._spare -= job.near_need
        self._run.append(job.id)

    def _refuse(self, job: Demand) -> None:
        if self._may_pass(job):
            self._first_in_line = job.id if self._first_in_line is None else self._first_in_line
            self._passes_below = 0 if job.overdue else max(job.memory, job.size) / _PASSING

    def _may_pass(self, job: Demand) -> bool:
        """Jobs of a size keep their order. Spread over many, memory would let none finish."""
        return job.size < self._passes_below

    def _fits(self, job: Demand, least: Iterable[float], margin: float = 0) -> bool:
        """Whether it leaves `least` and `margin` free when it has grown, and part for part of it.

        So a job may start while memory is nearly full, if it will grow only after others end.
        """
        memory, growth = job.memory, max(1, job.size - job.memory)
        return all(
            size <= memory or free >= (size - memory) * (1 + (floor + margin) / growth)
            for free, size, floor in zip(self._free, job.future, least)
        )

    def _coast(self, started: Sequence[Demand], large: float) -> List[Demand]:
        """Holding a job that has done growing would only keep its memory for longer.

        A small one may yet jump, unless its like are known. Returns the others.
        """
        others = []
        for job in started:
            is_grown = job.memory >= large or (job.founded and job.need < _NEARLY * job.memory)
            if job.settled and is_grown and self._room > -_OVERDRAFT * self._budget:
                self._choose(job._replace(near_need=0))
            else:
                others.append(job)
        return others

    def _is_wanted(self, job: Demand) -> bool:
        """Holding a light job, or one that is nearly grown, would save next to nothing."""
        if self._weight(job) <= 1 or job.need < _NEARLY * job.memory:
            return True
        return self._may_pass(job) and self._fits(job, repeat(0))

    def _keep(self, started: Sequence[Demand]) -> None:
        """The banker's algorithm: each job may finish with what those before it give back."""
        large = max([job.memory for job in started], default=0) / _PASSING
        growing = self._coast(started, large)
        # Those that are half grown by least need, and then the others by size.
        growing.sort(key=lambda job: job.need if job.need < job.memory else math.inf)
        leader = next((job for job in growing if job.memory >= large), None)
        if leader and (not self._run or leader.near_need <= self._spare):
            # One job always runs, or nothing would ever change.
            self._choose(leader)
        given_back = self._spare
        for job in growing:
            if job.near_need <= self._spare and job is not leader and self._is_wanted(job):
                self._choose(job)
                given_back -= job.near_need
            elif job.id not in self._run:
                self._refuse(job)
            need = job.need * _SAFETY if job.founded else min(job.need, job.memory)
            self._spare = min(self._spare, given_back - need)
            given_back += job.memory
        if self._first_in_line is not None:
            self._passes_below = min(self._passes_below, self._budget / self._limit)

    def _weight(self, job: Demand) -> float:
        """Up to 1 it is light: every slot could have a job like it."""
        return job.size * self._limit / self._budget

    def _kept_for_light_jobs(self) -> List[float]:
        """Light jobs fill many slots for little memory, so heavy ones leave room for their flow."""
        light = [job for job in self._queue if self._weight(job) <= 1]
        at_once = min(1, self._limit / (len(light) + 1))
        steady = sum([job.size for job in light]) * at_once * _FILL
        kept = [min(steady, _MOST_FOR_LIGHT_JOBS * self._budget)] * len(self._free)
        for job in light:
            if job.started:
                kept = list(map(sub, kept, job.future))
        return [max(0.0, amount) for amount in kept]

    def _start(self, waiting: Sequence[Demand]) -> None:
        for_light = [_SPARE * self._budget] * len(self._free)
        for_heavy: List[float] = []
        for job in waiting:
            if len(self._run) >= self._limit:
                return
            if not self._may_pass(job):
                continue
            least, weight = for_light, self._weight(job)
            # The lightest jobs fill the margin that the others leave, and are soon gone.
            margin = min(1, weight) ** 2 * _CAUTION * (self._variance + job.doubt**2) / self._budget
            if weight > 1:
                for_heavy = for_heavy or list(map(add, for_light, self._kept_for_light_jobs()))
                least = for_light if job.overdue else for_heavy
            if not self._run or (job.near_need <= self._spare and self._fits(job, least, margin)):
                self._choose(job)
            else:
                self._refuse(job)
