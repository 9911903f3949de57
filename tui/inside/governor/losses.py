"""Keeps track of the jobs that an attempt lost for memory, and of what they left half-written."""

import os
import time
from collections import deque
from typing import Deque, Dict, List, Sequence, Set, Tuple

from ..linux import procfs
from . import build_tools, outputs
from .budget import BudgetReading
from .outputs import OutputFile
from .recovery import Loss
from .tree import ProcessJob, ProcessTree

# A job is alone when the others together have less than this share of its memory.
_ALONE_SHARE = 0.05
_MOST_NAMED = 1000


class Losses:
    def __init__(self, tree: ProcessTree) -> None:
        self.evicted: List[Loss] = []
        self._tree = tree
        self._began = time.time() - 1
        self._available_bytes = 0
        self._max_available_bytes = 0
        self._kills = 0
        # The kernel does not say whom it killed. Any job that lost a process then may be the one.
        self._suspects: Dict[int, Tuple[ProcessJob, Loss]] = {}
        self._unfinished: Set[OutputFile] = set()
        self._suspected_outputs: Set[OutputFile] = set()
        self._folders: Set[str] = set()
        self._named: Deque[str] = deque(maxlen=_MOST_NAMED)
        self._partial_line = b""

    def note_memory(self, reading: BudgetReading, used: int) -> None:
        self._available_bytes = min(reading.limit, used + reading.available)
        self._max_available_bytes = max(self._max_available_bytes, self._available_bytes)

    def scan_failed_targets(self, output: bytes) -> None:
        """Note the targets that the build tool says have failed. Their files may be partial."""
        lines, _, rest = (self._partial_line + output).rpartition(b"\n")
        self._partial_line = rest[-4096:]
        self._named.extend(build_tools.failed_targets(lines))

    def is_alone(self, job: ProcessJob) -> bool:
        others = sum(j.memory for j in self._tree.jobs.values() if j is not job and not j.evicted)
        return others <= _ALONE_SHARE * job.peak

    def _loss(self, job: ProcessJob, by_kernel: bool) -> Loss:
        self._folders.add(job.root.tool_folder)
        alone = self.is_alone(job)
        return Loss(
            job.name, job.peak, by_kernel, alone, self._available_bytes, self._max_available_bytes
        )

    def evict(self, job: ProcessJob) -> None:
        self._tree.kill(job)
        self.evicted.append(self._loss(job, by_kernel=False))
        self._unfinished.update(job.outputs, job.outputs_of_exited)

    def cut_short(self) -> None:
        """Everything that is still running is about to be ended."""
        self._tree.inspect(list(self._tree.jobs.values()))
        for process in self._tree.processes.values():
            if process.job or process.tool_folder:
                self._unfinished.update(process.outputs)

    def suspect(self, kills: int, ended: Sequence[ProcessJob], since: float) -> None:
        """Call just after a sample, when the kernel's count of kills has risen after `since`."""
        self._kills = kills
        self._folders.update(self._tree.tool_folders())
        for job in [*ended, *self._tree.jobs.values()]:
            statuses = (procfs.status(process.pid) for process in job.processes)
            if not job.evicted and (
                job.last_child_exit_at >= since or any(s is None or s.dying for s in statuses)
            ):
                self._suspects.setdefault(job.id, (job, self._loss(job, by_kernel=True)))
                self._suspected_outputs.update(job.outputs, job.outputs_of_exited)

    def is_suspect(self, job: ProcessJob) -> bool:
        return job.id in self._suspects

    def settle(self, succeeded: bool) -> Tuple[List[Loss], List[ProcessJob]]:
        """Once all processes have ended. Returns the losses, and the jobs that the kernel took."""
        killed: List[Tuple[ProcessJob, Loss]] = []
        losses = list(self.evicted)
        # If the step succeeded, the kernel's victim was someone else's, or did not matter.
        if self._kills and not succeeded:
            self._unfinished |= self._suspected_outputs
            killed = sorted(self._suspects.values(), key=lambda pair: -pair[1].peak)[: self._kills]
            losses += [loss for _, loss in killed]
            if not killed and self._available_bytes:
                losses.append(Loss("a process", 0, True, False, 0, 0))
        if losses:
            self._unfinished.update(
                OutputFile(os.path.join(folder, name), True, self._began)
                for folder in self._folders
                for name in self._named
                if folder
            )
        outputs.discard(self._unfinished)
        self._tree.journal.clear()
        return losses, [job for job, _ in killed]
