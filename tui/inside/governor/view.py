"""The jobs as a person sees them."""

import os
from typing import Any, Callable, Dict, List, Optional, Sequence

from ..text import format_size
from .process import ProcessJob
from .scheduler import Scheduler

_LISTED_RUNNING = 64
_LISTED_HELD = 32


class JobsView:
    def __init__(self, jobs: Sequence[ProcessJob], scheduler: Scheduler) -> None:
        self._peaks = {job.id: max(job.peak, int(scheduler.forecast(job).peak)) for job in jobs}
        running = (job for job in jobs if not job.held and not job.blocked)
        held = (job for job in jobs if job.held or job.blocked)
        self.running = sorted(running, key=lambda job: -job.memory)
        self.held = sorted(held, key=lambda job: -self._peaks[job.id])

    def rows(self, now: float) -> List[Dict[str, Any]]:
        return [
            {
                "target": job.name,
                "held": job.held or job.blocked,
                "memory_bytes": job.memory,
                "predicted_bytes": self._peaks[job.id],
                "age_s": round(now - job.born_at, 1),
                "goal": job.goal,
                "ran_s": round(job.age_s, 1),
                "cpus": job.cpus and round(job.cpus, 2),
            }
            for job in self.running[:_LISTED_RUNNING] + self.held[:_LISTED_HELD]
        ]

    def reason(self, why_held: Callable[[], str]) -> str:
        parts = [f"{len(self.held)} held: {why_held()}"] if self.held else []
        waiting = sum(job.blocked for job in self.held)
        if 0 < waiting < len(self.held):
            parts.append(f"{waiting} of them for another job, so the others take turns")
        exempt = sum(job.has_deadline for job in self.running)
        if exempt:
            parts.append(f"{exempt} not held, because of a timer or a connection")
        return "; ".join(parts)

    def memory_wanted(self, first_in_line: Optional[int], room: int) -> str:
        """What the first job in line needs, or nothing if none waits for memory."""
        first = next((job for job in self.held if job.id == first_in_line), None)
        if first is None:
            return ""
        peak = self._peaks[first.id]
        folder = os.path.dirname(first.name) if first.has_target else ""
        if folder and sum((job.kind, job.folder) == (first.kind, folder) for job in self.held) > 1:
            needs = f"jobs in {folder} need about {format_size(peak)} each"
        else:
            needs = f"{first.name} needs about {format_size(peak)}"
        promised = ", which running jobs will need" if peak - first.memory < room else ""
        return f"{needs}, {format_size(room)} free{promised}"
