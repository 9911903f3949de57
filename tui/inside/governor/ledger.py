"""A step's totals for its finished jobs. Its size is bounded however many there are."""

from typing import Any, Dict, List, Optional, Tuple

from .curves import Sample, sample_of
from .job import TrackedJob
from .records import Records, TargetRecord, to_record

_KEPT = 10
# A killed job is taken to need this many times the memory and the time that it had.
_KILLED_RATIO = 1.5

_Row = Tuple[str, int, float]


class Ledger:
    def __init__(self, records: Records, last_work_s: float = 0) -> None:
        self.records = records
        self.finished = 0
        self.peak_bytes = 0
        self.work_s = 0.0
        self._last_work_s = last_work_s
        self._redone_s = 0.0
        self._unsent: List[TargetRecord] = []
        self._rows: List[_Row] = []

    @property
    def work_done(self) -> Optional[float]:
        """None once this build has proved larger than the last."""
        if not self._last_work_s or self._redone_s > 1.1 * self._last_work_s:
            return None
        return min(1.0, self._redone_s / self._last_work_s)

    def _learn(self, job: TrackedJob, sample: Sample, is_measured: bool) -> None:
        self.records.learn(job, sample, is_measured)
        self._unsent.append(to_record(job.name, sample))

    def finish(self, job: TrackedJob) -> None:
        # An `echo` is no progress, and whether it was noticed at all is chance.
        self.finished += not job.is_trivial
        sample, known = job.sample(), self.records.recorded(job.name)
        self.work_s += sample.duration_s
        self._redone_s += (known or sample).duration_s
        if not job.peak or job.is_trivial:
            return
        # A hit in a compiler cache says nothing of what the next miss will need.
        if known and job.peak < known.peak / 4 and sample.duration_s < known.duration_s / 4:
            self._learn(job, known._replace(peak=max(1, known.peak * 9 // 10)), is_measured=False)
        else:
            self._learn(job, sample, is_measured=True)
        self._rows.append((job.name, job.peak, job.age_s))
        if len(self._rows) > 20 * _KEPT:
            self._rows = list({*self._top(1), *self._top(2)})

    def lose(self, job: TrackedJob) -> None:
        """Record that a killed job needs more than it had, if that is news."""
        known = self.records.recorded(job.name)
        if job.started and job.peak > (known.peak if known else self.records.largest_peak):
            sizes = job.trace.sizes
            rest = [int(job.peak * _KILLED_RATIO)] * (len(sizes) // 2 + 1)
            sample = sample_of(sizes + rest, job.progress_s * _KILLED_RATIO)
            self._learn(job, sample, is_measured=False)

    def take_records(self) -> List[TargetRecord]:
        records, self._unsent = self._unsent, []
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
