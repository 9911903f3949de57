"""Turns jobs and their forecasts into the policy's snapshot, and remembers its decisions."""

import math
from typing import Dict, List, NamedTuple, Optional, Sequence

from . import forecast, policy
from .forecast import Forecast
from .job import TrackedJob
from .records import Records
from .sharing import Sharing

# The policy looks at this many moments, spread over this many times a large job's typical life.
MOMENTS = 12
HORIZON_RATIO = 1.2
# Before anything is known, a job is taken to need this many slots' shares of the budget.
PRIOR_SLOTS = 2.5
# A job without a record of its own may outgrow its forecast by this share of its size.
OUTGROW_SHARE = 0.25
# With room for every job to grow to this many times its size, only the job limit matters.
AMPLE_RATIO = 8
# Until a job has finished, there must also be room for one of this size in each slot.
USUAL_PEAK_BYTES = 1 << 30
# To save CPU time, a forecast stands until the job's age or peak, or the evidence, has grown by
# this ratio, or the job has shrunk by half.
REFRESH_RATIO = 1.3
# About two decisions ahead when memory is tight. A job must have room for that much growth.
NEAR_S = 0.15
# In the queue, a second of a job's duration counts as this many of waiting, so long ones go first.
LONG_FIRST_RATIO = 24
# How long others may pass the first job in line, as a share of its duration. It cannot starve.
PATIENCE_SHARE = 4


class _Cached(NamedTuple):
    forecast: Forecast
    name: str
    started: bool
    # It is out of date once the job or the evidence has passed any of these.
    progress_s: float
    least_memory: float
    peak: float
    evidence: float


def _demand(
    job: TrackedJob, of: Forecast, is_largest: bool, room: float, now: float
) -> policy.Demand:
    expected, age_s, memory, overdue = of.expected, job.progress_s, job.memory, False
    # A job's peak is never taken to be past, since compilers have several.
    need = of.peak - memory if of.is_own else max(of.peak - memory, OUTGROW_SHARE * memory)
    if job.started:
        near_need = job.bytes_per_s * NEAR_S
        rank = policy.rank_by_return(need, memory)
        if of.is_own and need > room:
            # Those that are known not to fit yet come last, in the order of their needs.
            rank = need
        elif is_largest and not of.is_own:
            # Without a record, the largest job is the likeliest to be too large for what is left.
            rank = -1 - memory
    else:
        rank, near_need = (
            job.born_at - LONG_FIRST_RATIO * of.duration_s,
            expected.peak_until(NEAR_S),
        )
        if job.first_since is not None:
            overdue = now - job.first_since > PATIENCE_SHARE * expected.duration_s
    return policy.Demand(
        job.id, memory, expected, age_s, max(need, near_need), near_need, job.started, rank,
        overdue, job.may_end,
    )  # fmt: skip


def _moments_s(demands: Sequence[policy.Demand]) -> List[float]:
    """The typical duration is the mean, weighted by each job's memory-seconds."""
    runs = [demand.expected for demand in demands]
    areas = [run.peak * run.duration_s for run in runs]
    life_s = sum([area * run.duration_s for area, run in zip(areas, runs)]) / sum(areas)
    return [HORIZON_RATIO * life_s * (index + 0.5) / MOMENTS for index in range(MOMENTS)]


class Scheduler:
    def __init__(self, records: Records, sharing: Optional[Sharing] = None) -> None:
        self._records = records
        self.sharing = sharing or Sharing()
        self._cache: Dict[int, _Cached] = {}
        self._prior_peak: float = USUAL_PEAK_BYTES
        # Whether the last decision had to weigh memory.
        self.is_tight = False
        self.first_in_line: Optional[int] = None

    def forecast(self, job: TrackedJob) -> Forecast:
        cached, count = self._cache.get(job.id), self._records.count
        if cached:
            found, name, started, progress_s, least, peak, most = cached
            is_same = name == job.name and started == job.started and count <= most
            if is_same and job.progress_s <= progress_s and least <= job.memory <= peak:
                return found
        found = forecast.predict(self._records, job, self._prior_peak)
        self._cache[job.id] = _Cached(
            found,
            job.name,
            job.started,
            (job.progress_s + NEAR_S / 2) * REFRESH_RATIO,
            job.memory / 2,
            job.peak * REFRESH_RATIO,
            count + (REFRESH_RATIO - 1) * min(count, len(self._cache)),
        )
        return found

    def decide(
        self,
        jobs: Sequence[TrackedJob],
        now: float,
        limit: int,
        room: float = math.inf,
        shortfall: int = 0,
        draining: bool = False,
        spare_last: bool = True,
    ) -> policy.Decision:
        used = sum([job.memory for job in jobs])
        leader = max([j for j in jobs if j.started], key=lambda job: job.memory, default=None)
        if room < math.inf:
            self._prior_peak = PRIOR_SLOTS * max(1.0, room + used) / limit
        self._records.keep_running({job.id for job in jobs})
        # The largest job is the first to show that its sort is larger than expected.
        self._cache.pop(leader.id if leader else 0, None)
        demands = [_demand(job, self.forecast(job), job is leader, room, now) for job in jobs]
        self._cache = {job.id: self._cache[job.id] for job in jobs}
        surprise = AMPLE_RATIO * sum([job.peak for job in jobs])
        largest = min(limit, len(jobs)) * (self._records.largest_peak or USUAL_PEAK_BYTES)
        peer_jobs = self.sharing.peer_jobs()
        promised = sum([job.need for job in peer_jobs])
        self.is_tight = bool(jobs) and room - promised < surprise + largest
        moments_s = _moments_s(demands + peer_jobs) if self.is_tight else []
        snapshot = policy.PolicyInput(
            demands, limit, room, moments_s, shortfall, draining, spare_last
        )
        decision = self.sharing.decide(snapshot, now, self._records.largest_peak > 0)
        self.first_in_line = decision.first_in_line
        for job in jobs:
            if job.id in decision.run:
                job.start()
            elif job.id == decision.first_in_line and job.first_since is None:
                job.first_since = now
        return decision
