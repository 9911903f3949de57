"""Governs one attempt of a step: looks, measures, decides, and signals."""

import math
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from ..linux.cpus import usable_cpus
from . import pace, safety
from .activity import Activity
from .arrivals import Arrivals
from .budget import Budget
from .disk import Disks
from .evictions import Evictions
from .hang import HangAfterKill
from .hints import Hints
from .holds import Holds
from .last_writes import let_writes_finish, wait_until_idle
from .ledger import Ledger
from .losses import Losses, Outcome
from .process import ProcessJob
from .scheduler import Scheduler
from .set_aside import SetAside
from .sharing import Sharing
from .stalls import Stalls
from .surroundings import automatic_job_limit
from .tree import ProcessTree
from .view import JobsView

_CHECK_EVERY_S = 0.5
# The fastest that a process takes memory.
_FASTEST_BYTES_PER_S = 4 << 30
# When memory has run out, a job with a deadline is held too if it has this share of the limit.
_LARGE_SHARE = 0.02
# A job that has run for less than this has done little that an interruption would lose.
_JUST_STARTED_S = 0.5
# On busy CPUs a process may take this long to act on SIGSTOP.
_STOPS_WITHIN_S = 0.5


class AgentControls(NamedTuple):
    mode: str = "run"
    jobs: Optional[int] = None
    memory_bytes: Optional[int] = None
    governor: bool = True

    @property
    def limit(self) -> int:
        return self.jobs or automatic_job_limit()


class Governor:
    def __init__(
        self,
        tree: ProcessTree,
        budget: Budget,
        ledger: Ledger,
        set_aside: SetAside,
        sharing: Sharing,
        slots: int,
        folders: Sequence[str],
        notify: Callable[[str, bool], None],
    ) -> None:
        now = time.monotonic()
        self.losses = Losses(tree, set_aside)
        # Set when the whole attempt must be ended, to a sentence that says why.
        self.must_end: Optional[str] = None
        self.activity = Activity(tree, now)
        self._finished: List[Tuple[str, float]] = []
        self._holds = Holds(tree)
        self._hang = HangAfterKill(tree, self.losses)
        self._evictions = Evictions(tree, self.losses, ledger, notify)
        self._has_told_of_wait = False
        self._tree = tree
        self._budget = budget
        self._ledger = ledger
        self._folders = folders
        self._notify = notify
        self._scheduler = Scheduler(ledger.records, sharing)
        self._sharing = sharing
        self._hints = Hints()
        self._stalls = Stalls(now)
        self._disks = Disks()
        self._controls = AgentControls()
        self._used = 0
        self._reading = budget.read(now, 0, None)
        self._sampling = pace.Sampling(now, self._reading)
        self.arrivals = Arrivals(now, self._reading.limit / slots if tree.governed else math.inf)
        self._checked_at = now - _CHECK_EVERY_S
        self._due_at = self._rested_at = self._weigh_at = self._prepare_at = now
        self._standby: Tuple[int, ...] = ()
        self._kills = 0
        self._suspect_again = False
        self._paused_for = ""

    @property
    def _governs_memory(self) -> bool:
        return self._tree.governed and self._controls.governor

    def tick(self, now: float, controls: AgentControls) -> float:
        """Returns the seconds until the next tick."""
        changed, self._controls = controls != self._controls, controls
        has_found_any, ended = False, self.arrivals.exits.count_new()
        if not changed:
            self._run_standby(ended, now)
        if self.arrivals.are_costly and not changed and now < self._due_at:
            has_found_any = self._tree.find_new_processes(now)
            if has_found_any or self._tree.jobs_changed:
                self._hold_new_jobs(now)
        else:
            self._due_at = now + self._govern(now, changed)
        return min(self.arrivals.wait_s(now, has_found_any or ended > 0), self._due_at - now)

    def _run_standby(self, count: int, now: float) -> None:
        """Fill the slots of jobs that have ended, without the cost of a decision."""
        chosen, self._standby = self._standby[:count], self._standby[count:]
        for job in filter(None, map(self._tree.jobs.get, chosen)):
            job.start()
            self._holds.release(job, now)

    def _hold_new_jobs(self, now: float) -> None:
        for job in self._tree.jobs.values():
            if not (job.started or job.held or job.has_deadline or job.is_trivial):
                self._holds.hold(job, now)

    def _govern(self, now: float, changed: bool) -> float:
        tree, controls, began = self._tree, self._controls, time.process_time()
        if changed or now - self._checked_at >= _CHECK_EVERY_S:
            self._check(now)
        paused = controls.mode == "pause" or bool(self._paused_for)
        born = tree.look(now)
        self._holds.pause(paused, now)
        sampled = self._observe(now, changed)
        if paused:
            self.arrivals.stop()
            self._standby = ()
            self._sharing.rest(self._used)
            # Even a paused build gives way to a neighbour who is about to run out.
            if self._governs_memory and self._reading.shortfall:
                self._decide(now, may_run=False)
        elif tree.governed:
            stalled = self._check_stalls(now)
            if sampled or stalled or (now >= self._rested_at and tree.jobs_changed):
                deciding_from = time.process_time()
                self._decide(now)
                self._rested_at = now + pace.REST_RATIO * (time.process_time() - deciding_from)
            elif self.arrivals.are_costly:
                self._hold_new_jobs(now)
        tree.journal.flush()
        cost_s = time.process_time() - began
        if sampled:
            self._sampling.cost_s = cost_s
        is_all_held = bool(tree.jobs) and all(job.held for job in tree.jobs.values())
        self.activity.look(now, is_resting=paused or is_all_held)
        if not tree.governed or paused:
            return pace.TICK_S if paused and (born or changed) else pace.TICK_WHEN_UNGOVERNED_S
        is_tight = self._scheduler.is_tight
        return pace.until_next_tick_s(self._reading, self._governs_memory, is_tight, cost_s)

    def _check_stalls(self, now: float) -> bool:
        jobs = list(self._tree.jobs.values())
        changed = self._stalls.check(jobs, now, self._controls.mode == "drain")
        waiter = next((job for job in jobs if job.blocked), None) if changed else None
        if waiter and not self._has_told_of_wait:
            self._has_told_of_wait = True
            self._notify(
                f"`{waiter.name}` seems to wait for another job, so held ones take turns.",
                False,
            )
        return changed

    def _observe(self, now: float, thorough: bool) -> bool:
        """Read the budget, sample the jobs if that is due, and account for those that ended."""
        reading = self._budget.read(now, self._used, self._controls.memory_bytes)
        kills = self._budget.oom_kills() or 0
        suspect = kills > self._kills or self._suspect_again
        thorough, processes = thorough or suspect, len(self._tree.processes)
        sample = thorough or self._sampling.is_due(
            now, reading, processes, self._scheduler.is_tight
        )
        earlier, earlier_at = self._reading, self._sampling.last_at
        if sample:
            self._used = self._tree.measure(now, thorough)
            reading = self._budget.read(now, self._used, self._controls.memory_bytes)
            self._sampling.note(now, reading)
            self._ledger.peak_bytes = max(self._ledger.peak_bytes, self._used)
            peer_bytes = sum([job.memory for job in self._sharing.peer_jobs()])
            self.losses.note_memory(reading, self._used, peer_bytes)
        ended, exited = self._tree.take_ended(), self._tree.take_exited()
        self.losses.note_exits(exited)
        if suspect:
            unseen_s = now - earlier_at + pace.TICK_S
            unseen_bytes = _FASTEST_BYTES_PER_S * unseen_s
            was_short = min(earlier.available, reading.available) < unseen_bytes
            self.losses.suspect(kills, exited, time.time() - unseen_s, unseen_bytes, was_short)
            if self.losses.has_killed_probe:
                self.must_end = "A probe was killed, so the step is ended before it relies on it."
        # The count rises a moment before the victim is signalled, so look twice.
        self._suspect_again, self._kills = kills > self._kills, kills
        self._reading = reading
        for job in ended:
            self._stalls.moved(now)
            if not job.evicted and not self.losses.is_suspect(job):
                self._ledger.finish(job)
                self._finished.append((job.name, round(job.age_s, 2)))
                if job.root.starter and job.root.starter.is_tool:
                    self.activity.moved(now)
        return sample

    def take_finished(self) -> List[Tuple[str, float]]:
        """The name and duration of each job that has finished since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def _check(self, now: float) -> None:
        """The readings that are too slow for every tick."""
        self._holds.review()
        if now >= self._weigh_at:
            began = time.process_time()
            self._tree.weigh(everything=False)
            self._weigh_at = now + pace.REST_RATIO_WHEN_ROOMY * (time.process_time() - began)
        self.must_end = self._hang.check(now) or self.must_end
        self._check_outputs_and_disks(now)

    def _check_outputs_and_disks(self, now: float) -> None:
        elapsed_s, self._checked_at = max(now - self._checked_at, _CHECK_EVERY_S), now
        tree, problem = self._tree, ""
        tree.inspect([job for job in tree.jobs.values() if not job.held and not job.compiler])
        if self._governs_memory:
            folders = [*self._folders, *sorted(tree.tool_folders())[:16]]
            problem = self._disks.problem(folders, elapsed_s)
        if problem and not self._paused_for:
            self._notify(f"Paused: {problem}. The build goes on once there is space.", True)
        elif self._paused_for and not problem:
            self._notify("The build goes on after waiting for disk space.", False)
        self._paused_for = problem

    def _shortfall(self, now: float) -> int:
        return self._evictions.shortfall(now, self._reading) if self._governs_memory else 0

    def _prepare_to_evict(self, now: float) -> None:
        """Ending a job takes more certainty than holding it: of its size, and of what it is."""
        # This takes long enough for a running job to use the last of the memory.
        for job in self._tree.jobs.values():
            if not (job.held or job.has_deadline or job.evicted) and self._needs_slot(job):
                self._holds.hold(job, now)
        self._tree.weigh(everything=True)
        self._used = self._tree.measure(now, thorough=True)
        self._reading = self._budget.read(now, self._used, self._controls.memory_bytes)
        self._evictions.mark_candidates()

    def _needs_slot(self, job: ProcessJob) -> bool:
        if job.has_deadline:
            is_large = job.memory > _LARGE_SHARE * self._reading.limit
            return is_large and self._governs_memory and self._reading.room < 0
        return not (job.blocked or job.is_trivial)

    def _decide(self, now: float, may_run: bool = True) -> None:
        tree, controls = self._tree, self._controls
        tree.jobs_changed = False
        began, shortfall = time.process_time(), 0
        if self._shortfall(now) and now >= self._prepare_at:
            self._prepare_to_evict(now)
            shortfall = self._shortfall(now)
        reading = self._reading
        alive = [job for job in tree.jobs.values() if not job.evicted]
        jobs = [job for job in alive if self._needs_slot(job)]
        # A drain would never end if the last started job waited for one that has not started.
        is_stuck = any(job.blocked and not job.polls for job in alive)
        is_stuck = is_stuck and controls.mode == "drain" and not any(job.started for job in jobs)
        self._read_hints(jobs)
        self._sharing.limits = reading.limit_ids
        decision = self._scheduler.decide(
            jobs,
            now,
            1 if is_stuck else controls.limit,
            reading.room if self._governs_memory else math.inf,
            shortfall,
            (controls.mode == "drain" and not is_stuck) or not may_run,
            spare_last=reading.contained or self._evictions.are_under_way,
        )
        for job in alive if may_run else ():
            held = self._needs_slot(job) and job.id not in decision.run
            if held and not job.held:
                self._holds.hold(job, now, whatever_it_waits_for=job.has_deadline)
            elif job.held and not held:
                self._holds.release(job, now)
        self._standby = decision.standby if may_run else ()
        self.arrivals.review(jobs if self._scheduler.is_tight else (), reading.limit, now)
        victims = [tree.jobs[victim] for victim in decision.evict]
        for job in victims:
            self._evictions.evict(job, now, reading)
        if shortfall and not victims and not self._sharing.awaits_eviction:
            # Only a shortage that nothing mends may wait. In any other, jobs are still growing.
            self._prepare_at = now + pace.REST_RATIO * (time.process_time() - began)
            if controls.memory_bytes and not (reading.contained or self.must_end):
                self.must_end = self._evictions.enforce(controls.memory_bytes, alive)

    def _read_hints(self, jobs: Sequence[ProcessJob]) -> None:
        for job in jobs:
            if job.has_target and not job.has_hints:
                job.has_hints, process = True, job.compiler or job.root
                self._hints.read(job, process.command, process.cwd, process.tool_folder)

    def may_restart(self) -> bool:
        """Whether ending the tool now would lose nothing but work that is safe to do again."""
        jobs = list(self._tree.jobs.values())
        return bool(jobs) and all(
            safety.may_end(job) or (job.age_s < _JUST_STARTED_S and safety.may_interrupt(job))
            for job in jobs
        )

    def conclude(self, succeeded: bool) -> None:
        """The command has ended, or is about to be ended."""
        now = time.monotonic()
        self.arrivals.stop()
        if not succeeded:
            self._tree.pause(True)
            self._tree.look(now, thorough=True)
            let_writes_finish(list(self._tree.processes))
            # A make that reaps a job just as SIGTERM arrives exits without its usual clean-up.
            tools = [pid for pid, process in self._tree.processes.items() if process.is_tool]
            wait_until_idle(tools, _STOPS_WITHIN_S)
        self._tree.look(now, thorough=True)
        self._observe(now, thorough=True)
        if not succeeded:
            self.losses.cut_short()
        self._tree.journal.flush()

    def clear_up(self, succeeded: bool) -> Outcome:
        """Once every process has ended: set aside what is half-written, and say what was lost."""
        outcome = self.losses.settle(succeeded)
        for job in outcome.killed_jobs:
            self._ledger.lose(job)
        may_repeat = self._governs_memory or self.losses.evicted or self.must_end
        return outcome if may_repeat else outcome._replace(losses=[])

    def harmful_hold(self) -> str:
        return self._holds.possible_cause(self.losses.complaints, self._sampling.last_at)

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
        limit = self._controls.limit
        gives_way = not self._controls.jobs and limit < usable_cpus()
        return wanted or f"the limit is {limit}" + gives_way * ", while others need the CPUs"

    def view(self) -> Dict[str, Any]:
        reading = self._reading
        alive = [job for job in self._tree.jobs.values() if not job.evicted]
        jobs = JobsView(alive, self._scheduler)
        return {
            "limit": self._controls.limit,
            "running": len(jobs.running),
            "held": len(jobs.held),
            "jobs": jobs.rows(time.monotonic()),
            "reason": jobs.reason(lambda: self._why_held(jobs)),
            "paused_for": self._paused_for,
            "memory_bytes": self._used,
            "budget_bytes": max(0, self._used + reading.room),
            "limit_bytes": reading.limit,
            "available_bytes": max(0, reading.available),
            "activity": self.activity.view(),
        }
