"""Turns jobs and their forecasts into the policy's snapshot, and remembers its decisions."""

import math
from heapq import nlargest
from typing import Dict, List, Optional, Sequence

from . import policy
from .forecast import Forecast, Forecaster
from .job import Job

# With room for every job to grow to this many times its size, no forecast is needed.
_AMPLE = 4
# The moments at which the future is weighed, in typical lives of the jobs that hold the memory.
_MOMENTS = (0.04, 0.1, 0.18, 0.28, 0.4, 0.52, 0.64, 0.78, 0.95, 1.2, 1.6)
# Until the next decision takes effect a job keeps its pace, or makes a start on a sudden rise.
_NEAR_S = 0.1
_NEAR_SHARE = 0.03
# Whatever its forecast, a growing job goes on growing for this share of its age.
_MOMENTUM = 0.2
# Only what a job has yet to take is in doubt, and of that no more than this share.
_DOUBTFUL_SHARE = 0.6
# How long a job may be passed while first in line, in its own durations.
_PATIENCE = 0.4
_LEAST_PATIENCE_S = 2.0


def _rank(job: Job, duration_s: float) -> float:
    """Long jobs start early, so that the build does not end on one."""
    return job.queued_at - (0 if job.gave_way else duration_s)


def _need(job: Job, forecast: Forecast) -> float:
    expected = forecast.cautious_peak * forecast.scale_for(job) - job.memory
    momentum = 0 if job.is_settled else job.pace * max(_NEAR_S, job.age_s * _MOMENTUM)
    return max(expected, momentum, job.memory * _NEAR_SHARE)


def _demand(job: Job, forecast: Forecast, future: List[float], now: float) -> policy.Demand:
    need = _need(job, forecast)
    patience_s = max(_LEAST_PATIENCE_S, _PATIENCE * forecast.duration_s)
    return policy.Demand(
        job.id,
        job.memory,
        peak=job.peak,
        started=job.started,
        rank=_rank(job, forecast.duration_s),
        urgent=job.urgent,
        overdue=job.first_since is not None and now - job.first_since > patience_s,
        future=future,
        size=max(future),
        doubt=min(forecast.doubt, _DOUBTFUL_SHARE * need),
        need=need,
        near_need=max(job.pace * _NEAR_S, need * _NEAR_SHARE),
        founded=forecast.is_founded,
        # One that is known to rise late is not taken for finished with growing.
        settled=job.is_settled and not (forecast.is_founded and need > job.memory),
        work_s=job.age_s,
    )


class Scheduler:
    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster = forecaster
        self._newest_id = 0
        # Whether the last decision had to weigh memory.
        self.is_tight = False
        self.first_in_line: Optional[int] = None

    def _rank_newcomers(self, jobs: Sequence[Job]) -> None:
        newcomers = [job for job in jobs if job.id > self._newest_id]
        for job in newcomers:
            known = self._forecaster.known(job.name)
            job.rank = _rank(job, known.duration_s if known else 0)
            self._newest_id = max(self._newest_id, job.id)

    def _weigh(
        self, jobs: Sequence[Job], now: float, limit: int, room: float
    ) -> Optional[List[policy.Demand]]:
        """None when the jobs fit however they are chosen."""
        surprise = _AMPLE * sum([job.peak for job in jobs])
        if room > surprise + min(limit, len(jobs)) * self._forecaster.largest_peak:
            return None
        forecasts = self._forecaster.predict(jobs)
        if room > surprise and room > surprise + sum(nlargest(limit, map(_need, jobs, forecasts))):
            return None
        areas = [forecast.peak * forecast.duration_s for forecast in forecasts]
        life_s = sum([a * f.duration_s for a, f in zip(areas, forecasts)]) / (sum(areas) or 1)
        moments = [share * life_s for share in _MOMENTS]
        demands = []
        # Jobs that have not started are all at the beginning of their curves.
        beginnings: Dict[Forecast, List[float]] = {}
        for job, forecast in zip(jobs, forecasts):
            future = None if job.started else beginnings.get(forecast)
            if future is None:
                future = forecast.future_of(job, moments)
                if not job.started:
                    beginnings[forecast] = future
            demands.append(_demand(job, forecast, future, now))
        return demands

    def decide(
        self,
        jobs: Sequence[Job],
        now: float,
        limit: int,
        room: float = math.inf,
        shortfall: int = 0,
        draining: bool = False,
    ) -> policy.Decision:
        demands = self._weigh(jobs, now, limit, room)
        self.is_tight = demands is not None
        if demands is None:
            self._rank_newcomers(jobs)
            decision = policy.decide_by_slots(jobs, limit, draining)
        else:
            decision = policy.decide(policy.Snapshot(demands, limit, room, shortfall, draining))
        self.first_in_line = decision.first_in_line
        for job in jobs:
            if job.id in decision.run:
                job.started, job.first_since = True, None
            elif job.id == decision.first_in_line and job.first_since is None:
                job.first_since = now
        return decision
