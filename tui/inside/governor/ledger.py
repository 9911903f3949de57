"""A step's totals for its finished jobs. Its size is bounded however many there are."""

from typing import Any, Dict, List, Optional, Tuple

from .curves import Sample, sample_of
from .forecast import Forecaster, TargetRecord, to_record
from .job import TrackedJob

_KEPT = 10

_Row = Tuple[str, int, float]


class Ledger:
    def __init__(self, forecaster: Forecaster, last_work_s: float = 0) -> None:
        self.forecaster = forecaster
        self.finished = 0
        self.peak_bytes = 0
        self.work_s = 0.0
        self._last_work_s = last_work_s
        self._redone_s = 0.0
        self._records: List[TargetRecord] = []
        self._rows: List[_Row] = []

    @property
    def work_done(self) -> Optional[float]:
        """None once this build has proved larger than the last."""
        if not self._last_work_s or self._redone_s > 1.1 * self._last_work_s:
            return None
        return min(1.0, self._redone_s / self._last_work_s)

    def _learn(self, job: TrackedJob, sample: Sample) -> None:
        self.forecaster.learn(job, sample)
        self._records.append(to_record(job.name, sample))

    def finish(self, job: TrackedJob) -> None:
        self.finished += 1
        self.work_s += job.age_s
        known = self.forecaster.known(job.name)
        self._redone_s += known.duration_s if known else job.age_s
        if not job.peak:
            return
        sample = job.sample()
        # A hit in a compiler cache says nothing of what the next miss will need.
        if known and job.peak < known.peak / 4 and job.age_s < known.duration_s / 4:
            sample = known._replace(peak=known.peak * 9 // 10)
        self._learn(job, sample)
        self._rows.append((job.name, job.peak, job.age_s))
        if len(self._rows) > 20 * _KEPT:
            self._rows = list({*self._top(1), *self._top(2)})

    def lose(self, job: TrackedJob) -> None:
        """Record that a killed job needs more than it had, unless it had hardly started."""
        known = self.forecaster.known(job.name)
        least = known.peak if known else self.forecaster.usual_peak(job) / 2
        if job.peak > least:
            peak = self.forecaster.peak_beyond(job)
            duration_s = job.age_s * min(2, max(1.25, peak / job.peak)) + 0.001
            self._learn(job, sample_of([*job.trace, (duration_s, peak)], duration_s))

    def take_records(self) -> List[TargetRecord]:
        records, self._records = self._records, []
        return records

    def _top(self, column: int) -> List[_Row]:
        return sorted(self._rows, key=lambda row: row[column], reverse=True)[:_KEPT]

    def summary(self) -> Dict[str, Any]:
        keys = ("name", "peak_bytes", "duration_s")
        return {
            "peak_bytes": self.peak_bytes,
            "largest": [dict(zip(keys, row)) for row in self._top(1)],
            "slowest": [dict(zip(keys, row)) for row in self._top(2)],
        }
