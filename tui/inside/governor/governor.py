"""Governs one attempt of a step: looks, measures, decides, and signals."""

import math
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from ..linux.cpus import usable_cpus
from ..text import format_size
from .budget import Budget
from .disk import Disks
from .ledger import Ledger
from .losses import Losses
from .recovery import Loss
from .scheduler import Scheduler
from .stalls import Stalls
from .tree import ProcessJob, ProcessTree
from .view import JobsView

_TICK_S = 0.08
# While there is room, the pause after a tick is this many times its CPU time, up to a limit.
# No slot is idle meanwhile, since a new job runs until it is noticed.
_REST_RATIO_WHEN_ROOMY = 40
_LONGEST_TICK_S = 0.2
_TICK_WHEN_TIGHT_S = 0.025
# Several times what one CPU can take in a slow tick.
_ROOMY_BYTES_PER_CPU = 768 << 20
_TICK_WHEN_SHORT_S = 0.01
_TICK_WHEN_UNGOVERNED_S = 0.25
_SAMPLE_EVERY_S = 0.25
# While there is room, sampling is kept to about a hundredth of a CPU.
_SAMPLE_PER_PROCESS_S = 0.002
_SAMPLE_WHEN_TIGHT_S = 0.06
# Between samples, the pause after a decision is this many times its CPU time.
_REST_RATIO = 10
_CHECK_EVERY_S = 0.5
# Free memory falling by this share calls for a sample at once.
_SUDDEN_DROP_SHARE = 1 / 8
# Jobs that take memory fast get a lot before they are noticed. Once those waiting hold this share
# of the limit, new processes are looked for between ticks.
_NEW_SHARE = 0.02
_POLL_S = 0.003
# A killed process shows as empty a moment before its memory is free.
_FREEING_S = 0.04


class AgentControls(NamedTuple):
    mode: str = "run"
    jobs: Optional[int] = None
    memory_bytes: Optional[int] = None
    governor: bool = True

    @property
    def limit(self) -> int:
        return self.jobs or usable_cpus()


class Governor:
    def __init__(
        self,
        tree: ProcessTree,
        budget: Budget,
        ledger: Ledger,
        folders: Sequence[str],
        notify: Callable[[str, bool], None],
    ) -> None:
        now = time.monotonic()
        self.losses = Losses(tree)
        self._tree = tree
        self._budget = budget
        self._ledger = ledger
        self._folders = folders
        self._notify = notify
        self._scheduler = Scheduler(ledger.forecaster)
        self._stalls = Stalls(now)
        self._disks = Disks()
        self._controls = AgentControls()
        self._used = 0
        self._reading = budget.read(now, 0, None)
        self._available_at_sample = self._reading.available
        self._sampled_at = self._ticked_at = self._checked_at = now - _CHECK_EVERY_S
        self._due_at = self._rested_at = now
        self._polls_for_jobs = False
        self._freeing: List[Tuple[float, int]] = []
        self._kills = 0
        self._suspect_again = False
        self._paused_for = ""

    @property
    def _governs_memory(self) -> bool:
        return self._tree.governed and self._controls.governor

    def tick(self, now: float, controls: AgentControls) -> float:
        """Returns the seconds until the next tick."""
        changed, self._controls = controls != self._controls, controls
        if self._polls_for_jobs and not changed and now < self._due_at:
            if self._tree.find_new_processes(now):
                self._hold_new_jobs()
        else:
            self._due_at = now + self._govern(now, changed)
        return min(_POLL_S, self._due_at - now) if self._polls_for_jobs else self._due_at - now

    def _hold_new_jobs(self) -> None:
        for job in self._tree.jobs.values():
            if not job.started and not job.held:
                self._tree.hold(job, True)

    def _govern(self, now: float, changed: bool) -> float:
        tree, controls, began = self._tree, self._controls, time.process_time()
        if changed or now - self._checked_at >= _CHECK_EVERY_S:
            self._check_outputs_and_disks(now)
        paused = controls.mode == "pause" or bool(self._paused_for)
        born = tree.look(now)
        tree.pause(paused)
        sampled = self._observe(now, changed)
        if paused:
            self._polls_for_jobs = False
            # Even a paused build gives way to a neighbour who is about to run out.
            if self._governs_memory and self._reading.shortfall:
                self._decide(now, may_run=False)
        elif tree.governed:
            jobs = list(tree.jobs.values())
            if controls.mode == "drain":
                self._stalls.moved(now)
            stalled = self._stalls.check(jobs, now, self._scheduler.first_in_line is not None)
            if sampled or stalled or (now >= self._rested_at and tree.jobs_changed):
                deciding_from = time.process_time()
                self._decide(now)
                self._rested_at = now + _REST_RATIO * (time.process_time() - deciding_from)
            elif self._polls_for_jobs:
                self._hold_new_jobs()
        tree.journal.flush()
        if not tree.governed or paused:
            return _TICK_S if paused and (born or changed) else _TICK_WHEN_UNGOVERNED_S
        return self._rest_after(time.process_time() - began)

    def _rest_after(self, cost_s: float) -> float:
        room = self._reading.room
        if self._governs_memory and room < self._reading.limit / 8:
            return _TICK_WHEN_SHORT_S
        if self._scheduler.is_tight or room < usable_cpus() * _ROOMY_BYTES_PER_CPU:
            return _TICK_WHEN_TIGHT_S
        return min(max(_TICK_S, _REST_RATIO_WHEN_ROOMY * cost_s), _LONGEST_TICK_S)

    def _observe(self, now: float, thorough: bool) -> bool:
        """Read the budget, sample the jobs if that is due, and account for those that ended."""
        reading = self._budget.read(now, self._used, self._controls.memory_bytes)
        kills = self._budget.oom_kills() or 0
        suspect = kills > self._kills or self._suspect_again
        every_s = max(_SAMPLE_EVERY_S, _SAMPLE_PER_PROCESS_S * len(self._tree.processes))
        every_s = _SAMPLE_WHEN_TIGHT_S if self._scheduler.is_tight else every_s
        thorough = thorough or suspect
        sample = (
            thorough
            or reading.shortfall > 0
            or now - self._sampled_at >= every_s
            or reading.available < self._available_at_sample * (1 - _SUDDEN_DROP_SHARE)
        )
        if sample:
            self._used = self._tree.measure(now, thorough)
            reading = self._budget.read(now, self._used, self._controls.memory_bytes)
            self._sampled_at, self._available_at_sample = now, reading.available
            self._ledger.peak_bytes = max(self._ledger.peak_bytes, self._used)
            self.losses.note_memory(reading, self._used)
        ended = self._tree.take_ended()
        if suspect:
            self.losses.suspect(kills, ended, self._ticked_at)
        # The count rises a moment before the victim is signalled, so look twice.
        self._suspect_again, self._kills = kills > self._kills, kills
        self._reading, self._ticked_at = reading, now
        for job in ended:
            self._stalls.moved(now)
            if not job.evicted and not self.losses.is_suspect(job):
                self._ledger.finish(job)
        return sample

    def _check_outputs_and_disks(self, now: float) -> None:
        elapsed_s, self._checked_at = max(now - self._checked_at, _CHECK_EVERY_S), now
        tree, problem = self._tree, ""
        tree.inspect([job for job in tree.jobs.values() if not job.has_target and not job.held])
        if self._governs_memory:
            folders = [*self._folders, *sorted(tree.tool_folders())[:16]]
            problem = self._disks.problem(folders, elapsed_s)
        if problem and not self._paused_for:
            self._notify(f"Paused: {problem}. The build goes on once there is space.", True)
        elif self._paused_for and not problem:
            self._notify("The build goes on after waiting for disk space.", False)
        self._paused_for = problem

    def _decide(self, now: float, may_run: bool = True) -> None:
        tree, reading, controls = self._tree, self._reading, self._controls
        tree.jobs_changed = False
        jobs = [job for job in tree.jobs.values() if not job.evicted and not job.blocked]
        self._freeing = [(at, freed) for at, freed in self._freeing if now - at < _FREEING_S]
        dying = sum(job.memory for job in tree.jobs.values() if job.evicted)
        dying = max(dying, sum(freed for _, freed in self._freeing))
        shortfall = max(0, reading.shortfall - dying) if self._governs_memory else 0
        decision = self._scheduler.decide(
            jobs,
            now,
            controls.limit,
            reading.room if self._governs_memory else math.inf,
            shortfall,
            controls.mode == "drain" or not may_run,
        )
        for job in jobs:
            held = not may_run or job.id not in decision.run
            if held != job.held:
                tree.hold(job, held)
        new_bytes = sum([job.memory for job in jobs if not job.started])
        self._polls_for_jobs = self._scheduler.is_tight and new_bytes > _NEW_SHARE * reading.limit
        if may_run:
            for job in [job for job in tree.jobs.values() if job.blocked and job.held]:
                tree.hold(job, False)
        victims = [tree.jobs[victim] for victim in decision.evict]
        # The policy spares the last job. Evict it too, unless a cgroup's limit protects the
        # rest of the machine: then it may still fit, and the kernel can kill it if not.
        if shortfall and not victims and not reading.contained and not dying:
            victims = [job for job in jobs if job.memory >= shortfall]
        for job in victims:
            self._freeing.append((now, job.memory))
            self._evict(job)

    def _evict(self, job: ProcessJob) -> None:
        if job.id not in self._tree.jobs:
            return
        if not self.losses.evicted:
            self._notify(
                f"Memory ran short ({format_size(self._reading.available)} free), so {job.name} "
                "was ended. The build tool will report it as failed.",
                False,
            )
        self.losses.evict(job)
        self._ledger.lose(job)

    def conclude(self, succeeded: bool) -> None:
        """The command has ended, or is about to be ended."""
        now = time.monotonic()
        if not succeeded:
            self._tree.pause(True)
        self._tree.look(now, thorough=True)
        self._observe(now, thorough=True)
        if not succeeded:
            self.losses.cut_short()
        self._tree.journal.flush()

    def clear_up(self, succeeded: bool) -> List[Loss]:
        """Once every process has ended: discard what is half-written, and return what was lost."""
        losses, killed = self.losses.settle(succeeded)
        for job in killed:
            self._ledger.lose(job)
        return losses if self._governs_memory or self.losses.evicted else []

    def _why_held(self, jobs: JobsView) -> str:
        if self._controls.mode == "pause" or self._paused_for:
            return "the build is paused"
        if self._controls.mode == "drain":
            return "draining, so no new job starts"
        if all(job.blocked for job in jobs.held):
            return "waiting for a lock or a pipe"
        if self._reading.shortfall and self._governs_memory:
            return "memory has run out"
        wanted = jobs.memory_wanted(self._scheduler.first_in_line, self._reading.room)
        return wanted or f"the limit is {self._controls.limit}"

    def view(self) -> Dict[str, Any]:
        reading = self._reading
        alive = [job for job in self._tree.jobs.values() if not job.evicted]
        jobs = JobsView(alive, self._ledger.forecaster, self._scheduler.is_tight)
        return {
            "limit": self._controls.limit,
            "running": len(jobs.running),
            "held": len(jobs.held),
            "jobs": jobs.rows(time.monotonic()),
            "reason": f"{len(jobs.held)} held: {self._why_held(jobs)}" if jobs.held else "",
            "paused_for": self._paused_for,
            "memory_bytes": self._used,
            "budget_bytes": max(0, self._used + reading.room),
            "limit_bytes": reading.limit,
            "available_bytes": max(0, reading.available),
        }
