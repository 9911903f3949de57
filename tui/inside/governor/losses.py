"""What an attempt lost for memory, and what that left half-written or in doubt."""

import os
from collections import OrderedDict
from typing import Dict, List, NamedTuple, Optional, Sequence, Set

from ..linux import procfs
from . import doubt, outputs, safety
from .budget import BudgetReading
from .complaints import Complaints
from .outputs import OutputFile
from .process import Process, ProcessJob
from .recovery import Loss
from .set_aside import SetAside
from .tree import ProcessTree

# A job is alone when the others together have less than this share of its memory.
_ALONE_SHARE = 0.05
_MOST_REMEMBERED_FILES = 4000
_WENT_ON = (
    "and the build went on as if nothing had happened. What it made after that may be wrong, "
    "so clean the tree before you build again."
)


class _Suspect(NamedTuple):
    """A process that ended when the kernel killed something. The kernel does not say what."""

    process: Process
    job: Optional[ProcessJob]
    loss: Loss
    # The wall-clock time after which the kill happened.
    since: float
    # Whether the build was short of memory, and the kernel would have chosen this process.
    is_likely: bool


class Outcome(NamedTuple):
    losses: List[Loss]
    killed_jobs: List[ProcessJob]
    # Why the step must fail, whatever its exit status, and must not be repeated.
    failure: str = ""
    # The configure program's file that holds what was decided after a kill.
    doubtful_file: Optional[str] = None


class Losses:
    def __init__(self, tree: ProcessTree, set_aside: SetAside) -> None:
        self.evicted: List[Loss] = []
        self.complaints = Complaints()
        self._tree = tree
        self._set_aside = set_aside
        self._began = tree.began_at
        self._available_bytes = 0
        self._max_available_bytes = 0
        self._peer_bytes = 0
        self._kills = 0
        self._suspects: List[_Suspect] = []
        self._unfinished: Set[OutputFile] = set()
        # What exited processes were last seen writing, in case their tool says they were killed.
        self._written: Dict[str, OutputFile] = OrderedDict()
        self._folders: Set[str] = set()

    def note_memory(self, reading: BudgetReading, used: int, peer_bytes: int) -> None:
        """`peer_bytes` is what the jobs of other builds under the same limit have."""
        self._peer_bytes = peer_bytes
        self._available_bytes = min(reading.limit, used + reading.available)
        self._max_available_bytes = max(self._max_available_bytes, self._available_bytes)

    def note_exits(self, exited: Sequence[Process]) -> None:
        for process in exited:
            found = list(process.outputs)
            if process.job and process.command.is_script:
                paths = process.command.truncated(process.cwd)
                found += [OutputFile(path, False, process.job.since) for path in paths]
            for output in found:
                self._written[output.path] = output
            if process.starter and process.starter.is_tool:
                self._folders.add(process.cwd)
                self._folders.add(process.tool_folder)
        while len(self._written) > _MOST_REMEMBERED_FILES:
            del self._written[next(iter(self._written))]

    def _loss(self, job: ProcessJob, by_kernel: bool) -> Loss:
        others = sum(j.memory for j in self._tree.jobs.values() if j is not job and not j.evicted)
        shared = self._peer_bytes > _ALONE_SHARE * job.peak
        alone = others <= _ALONE_SHARE * job.peak and not shared
        available = self._available_bytes, self._max_available_bytes
        return Loss(job.name, job.peak, by_kernel, alone, *available, shared)

    def evict(self, job: ProcessJob) -> bool:
        """Returns false if, once stopped and looked at, it turns out not to be safe to end."""
        self._tree.freeze(job)
        if job.id not in self._tree.jobs or not safety.may_end(job):
            return False
        self.evicted.append(self._loss(job, by_kernel=False))
        self._unfinished.update(job.outputs)
        # Before the kill, after which make would delete the file.
        self._set_aside.move(job.outputs)
        self._tree.kill(job)
        return True

    def give_up(self, job: ProcessJob, limit: int) -> None:
        """The job is over the limit by itself, and its step is about to be ended for good."""
        self.evicted.append(Loss(job.name, job.peak, False, True, limit, limit))

    def cut_short(self) -> None:
        """Everything is stopped, and is about to be ended."""
        self._tree.inspect(list(self._tree.jobs.values()))
        for process in self._tree.processes.values():
            if process.is_alive:
                self._unfinished.update(process.outputs)
        self._unfinished.update(outputs.unfinished_targets(list(self._tree.processes)))
        self._set_aside.move(self._unfinished)

    def suspect(
        self, kills: int, exited: Sequence[Process], since: float, unseen_bytes: float, short: bool
    ) -> None:
        """Call just after a sample, when the kernel's count of kills has risen after `since`.

        `unseen_bytes` is how much a process can have grown since it was measured.
        """
        self._kills = kills
        statuses = {p: procfs.status(p.pid) for p in self._tree.processes.values()}
        dying = [p for p, status in statuses.items() if status is None or status.dying]
        largest = max((p.memory for p in statuses if p not in dying), default=0)
        known = {suspect.process for suspect in self._suspects}
        for process in [*exited, *dying]:
            job = process.job
            if process not in known and not (job and job.evicted):
                unnamed = Loss(process.name, process.peak, True, False, 0, 0)
                loss = self._loss(job, by_kernel=True) if job else unnamed
                is_likely = short and process.peak + unseen_bytes >= largest
                self._suspects.append(_Suspect(process, job, loss, since, is_likely))

    def is_suspect(self, job: ProcessJob) -> bool:
        return any(suspect.job is job for suspect in self._victims())

    def _victims(self) -> List[_Suspect]:
        """The kernel kills the largest process."""
        return sorted(self._suspects, key=lambda suspect: -suspect.process.peak)[: self._kills]

    def _survivable(self) -> List[_Suspect]:
        """The victims whose step may go on without them."""
        likely = (victim for victim in self._victims() if victim.is_likely)
        return [victim for victim in likely if not safety.death_fails_build(victim.process)]

    @property
    def has_killed_probe(self) -> bool:
        """Whether a configure step or make is about to take a kill for a probe's answer."""
        return any(victim.process.prober() for victim in self._survivable())

    @property
    def has_abandoned_parent(self) -> bool:
        """Whether a program that lost a child, such as a pool of workers, is still there."""
        parents = (victim.process.starter for victim in self._survivable())
        return any(parent and parent.ended_at is None for parent in parents)

    @property
    def exist(self) -> bool:
        return bool(self.evicted) or any(victim.is_likely for victim in self._victims())

    def settle(self, succeeded: bool) -> Outcome:
        """Once all processes have ended."""
        # If the step succeeded, the kernel's victim was someone else's, or has left a doubt.
        victims = [] if succeeded else self._victims()
        for victim in victims:
            self._unfinished.update(victim.process.outputs if victim.is_likely else ())
        self._set_aside.move(self._unfinished)
        self._clear_killed_targets()
        self._tree.journal.clear()
        by_job = {victim.job or victim.process: victim.loss for victim in reversed(victims)}
        losses = [*self.evicted, *by_job.values()]
        if self._kills and not succeeded and not victims and self._available_bytes:
            losses.append(Loss("a process", 0, True, False, 0, 0))
        killed = [job for job in by_job if isinstance(job, ProcessJob)]
        return self._with_doubts(Outcome(losses, killed), succeeded)

    def _clear_killed_targets(self) -> None:
        """Make keeps a failed job's target unless its own child was the one that was killed."""
        names = {
            target.name
            for target in self.complaints.targets
            if not target.is_ignored and (target.was_killed or self._kills)
        }
        folders = self._folders - {""}
        for path in {os.path.normpath(os.path.join(f, name)) for f in folders for name in names}:
            target = OutputFile(path, False, self._began - 1)
            if target.written_at is None:
                continue
            if path in self._written:
                self._set_aside.move([target])
            else:
                self._set_aside.undo_target(path, self._began)

    def _with_doubts(self, outcome: Outcome, succeeded: bool) -> Outcome:
        for victim in self._survivable():
            prober = victim.process.prober()
            killed = f"The kernel killed {victim.process.name} for lack of memory"
            results = prober and doubt.stored_results(prober, victim.process, victim.since)
            if prober and results:
                text = (
                    f"{killed} while {prober.command.program} was trying it, and {results} may now "
                    "hold a wrong answer. Remove that file and what was built from it, or use "
                    "`stoker build --fresh`."
                )
                return outcome._replace(failure=text, doubtful_file=results)
            if succeeded or self._went_on(victim.process, prober):
                return outcome._replace(failure=f"{killed}, {_WENT_ON}")
        is_ignored = any(t.is_ignored and t.was_killed for t in self.complaints.targets)
        if self.evicted and (succeeded or is_ignored):
            name = self.evicted[0].name
            return outcome._replace(failure=f"Stoker ended {name} for lack of memory, {_WENT_ON}")
        return outcome

    def _went_on(self, victim: Process, prober: Optional[Process]) -> bool:
        """Whether what ran the victim finished, and was not what failed the step."""
        if prober and prober.is_substitution:
            return prober.ended_at is not None
        ended_at = (prober or victim).recipe()[-1].ended_at
        return ended_at is not None and not self.complaints.may_be_about(ended_at)
