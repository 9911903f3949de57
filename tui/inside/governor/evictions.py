"""Ends jobs when holding them is not enough, and counts the memory that is on its way back."""

from typing import Callable, List, Optional, Sequence, Tuple

from ..text import format_size
from . import safety
from .budget import BudgetReading
from .ledger import Ledger
from .losses import Losses
from .process import ProcessJob
from .tree import ProcessTree

# A killed process shows as empty a moment before its memory is free.
_FREEING_S = 0.04


class Evictions:
    def __init__(
        self, tree: ProcessTree, losses: Losses, ledger: Ledger, notify: Callable[[str, bool], None]
    ) -> None:
        self._tree = tree
        self._losses = losses
        self._ledger = ledger
        self._notify = notify
        # When each recent victim was ended, and its size.
        self._freeing: List[Tuple[float, int]] = []

    @property
    def are_under_way(self) -> bool:
        """As of the last call of `shortfall`."""
        return bool(self._freeing)

    def shortfall(self, now: float, reading: BudgetReading) -> int:
        """What must still be freed, once the jobs that were ended have given back their memory."""
        self._freeing = [(at, freed) for at, freed in self._freeing if now - at < _FREEING_S]
        dying = sum(job.memory for job in self._tree.jobs.values() if job.evicted)
        dying = max(dying, sum(freed for _, freed in self._freeing))
        return max(0, reading.shortfall - dying)

    def mark_candidates(self) -> None:
        """Look closely at each job, to see whether it is safe to end."""
        self._tree.inspect([job for job in self._tree.jobs.values() if not job.compiler])
        for job in self._tree.jobs.values():
            job.may_end = safety.may_end(job)

    def evict(self, job: ProcessJob, now: float, reading: BudgetReading) -> None:
        is_first, memory = not self._losses.evicted, job.memory
        if job.id not in self._tree.jobs or not self._losses.evict(job):
            return
        self._freeing.append((now, memory))
        self._ledger.lose(job)
        if is_first:
            self._notify(
                f"Memory ran short ({format_size(reading.available)} free), so {job.name} "
                "was ended. The build tool reports each job that Stoker ends as failed.",
                False,
            )

    def enforce(self, limit: int, jobs: Sequence[ProcessJob]) -> Optional[str]:
        """Says why the step must be ended, if a job that may not be ended is over the limit."""
        giant = next((job for job in jobs if job.memory > limit), None)
        if giant is None or giant.may_end or giant.root.is_adopted:
            return None
        self._losses.give_up(giant, limit)
        self._ledger.lose(giant)
        return f"`{giant.name}` is over the memory limit, so the step is ended."
