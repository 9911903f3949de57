"""Says when to look for new jobs between two ticks, so that they are held while still small."""

import math
from typing import Sequence

from ..linux.exits import ExitWatch
from .process import ProcessJob

# Jobs that take memory fast get a lot before a tick notices them. That matters once those waiting
# hold this share of the limit, besides the least that any job has.
_WAITING_SHARE = 0.01
_LEAST_BYTES = 1 << 20
# With less memory than this for each slot, it is assumed to matter for a step's first jobs.
_SMALL_SLOT_BYTES = 512 << 20
_FIRST_JOBS_S = 0.5
_POLL_S = 0.001
# A build tool starts the next job within this time after one has ended, or after its last start.
_STARTS_WITHIN_S = 0.006
# Where exits cannot be watched, it looks all the time, but less often.
_BLIND_POLL_S = 0.003


class Arrivals:
    def __init__(self, now: float, bytes_per_slot: float) -> None:
        self.exits = ExitWatch()
        self.are_costly = bytes_per_slot < _SMALL_SLOT_BYTES
        self._assumed_until = self._poll_until = now + _FIRST_JOBS_S * self.are_costly

    def review(self, jobs: Sequence[ProcessJob], limit_bytes: int, now: float) -> None:
        """`jobs` is empty where memory is ample."""
        waiting_bytes = sum([max(0, job.memory - _LEAST_BYTES) for job in jobs if not job.started])
        self.are_costly = waiting_bytes > _WAITING_SHARE * limit_bytes or now < self._assumed_until
        self.exits.watch_only([job.root.pid for job in jobs if job.started and self.are_costly])

    def stop(self) -> None:
        self.are_costly = False
        self.exits.watch_only(())

    def wait_s(self, now: float, has_news: bool) -> float:
        """`has_news` says that a job has just ended, or a process has started."""
        if not self.are_costly:
            return math.inf
        if not self.exits.is_supported:
            return _BLIND_POLL_S
        if has_news:
            self._poll_until = max(self._poll_until, now + _STARTS_WITHIN_S)
        return _POLL_S if now < self._poll_until else math.inf
