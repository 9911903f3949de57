#!/usr/bin/env python3
"""Play builds through the governor's real forecaster and policy, with no processes.

It imitates governor_replays.py, which prints the two side by side. A case is RECORDING:CPUS:GIB or
a shape of the scale model. With none, it plays every case in which full width is killed.
"""

import argparse
import math
from collections import deque
from statistics import geometric_mean
from typing import NamedTuple

from governor_builds import (
    HELD_OUT,
    MACHINES,
    MIB,
    SMALL_MACHINES,
    TUNING,
    can_fit,
    case_of,
    recorded,
)

from tui.inside.governor import build_tools
from tui.inside.governor.budget import reading_under
from tui.inside.governor.claims import Claim, Peer
from tui.inside.governor.hints import effort_of
from tui.inside.governor.job import TrackedJob, kind_and_folder
from tui.inside.governor.ledger import Ledger
from tui.inside.governor.records import Records
from tui.inside.governor.scheduler import Scheduler
from tui.inside.governor.sharing import Sharing, shared_width

# How often the agent samples its jobs while memory is tight.
TICK_S = 0.06
# Near the limit it looks this many times as often, and jobs can take this much in between.
LOOKS_PER_TICK = 5
BYTES_BETWEEN_LOOKS = 25 * MIB
# What a job can take before the agent has noticed it and stopped it.
NEW_JOB_BYTES = 5 * MIB // 2
# The processes of a job besides its compiler, and the kernel's records of them.
JOB_OVERHEAD_BYTES = MIB // 3
STOKER_BYTES = 82 * MIB
STOKER_START_S = 1.1
CPUS = 2
# How old another run's claim is at most, when it has passed through both supervisors.
CLAIM_DELAY_S = 0.3


class Outcome(NamedTuple):
    seconds: float
    repeats: int = 0
    oom_kills: int = 0
    # What the next build would start from.
    history: tuple = ()


class Process:
    def __init__(self, task, now):
        self.task, self.ran_s, self.waited_s = task, 0.0, 0.0
        self.memory = self.wanted = min(task.sizes[0], NEW_JOB_BYTES)
        self.job = TrackedJob(now)
        self.job.set_target(task.name, *kind_and_folder(task.name))
        self.job.effort = effort_of(task.source_bytes)

    def run(self, seconds):
        self.ran_s += seconds
        sizes = self.task.sizes
        self.wanted = sizes[min(int(self.ran_s / self.task.step_s), len(sizes) - 1)]
        self.memory = min(self.memory, self.wanted)


class Make:
    """Starts tasks in order, up to its width. After a failure it starts no more."""

    def __init__(self, tasks, width):
        self.width, self.pending, self.processes = width, deque(tasks), []
        self.done, self.failed = set(), []

    def start(self, now):
        waiting = []
        while self.pending and len(self.processes) < self.width and not self.failed:
            task = self.pending.popleft()
            if self.done.issuperset(task.needs):
                self.processes.append(Process(task, now))
            else:
                waiting.append(task)
        self.pending.extendleft(reversed(waiting))

    def reap(self):
        ended = [p for p in self.processes if p.ran_s >= p.task.seconds - TICK_S / 2]
        for process in ended:
            self.processes.remove(process)
            self.done.add(process.task.name)
        return ended

    @property
    def memory(self):
        return sum([process.memory + JOB_OVERHEAD_BYTES for process in self.processes])

    @property
    def is_done(self):
        return not (self.pending or self.processes or self.failed)


def plain(build, width):
    """The seconds that make takes at that width, or None if the kernel kills a job."""
    make, now = Make(build.tasks, width), 0.0
    while not make.is_done:
        make.start(now)
        now += TICK_S
        for process in make.processes:
            process.run(TICK_S)
            process.memory = process.wanted
        if make.memory > build.cap:
            return None
        make.reap()
    return now


def best_fixed(build):
    """The fastest fixed -j that survives, found with hindsight, and its seconds."""
    found = []
    for width in range(build.slots, 0, -1):
        if seconds := plain(build, width):
            found.append((seconds, width))
        # A narrower build may be faster by luck, but not a much narrower one.
        if len(found) == 3:
            break
    return min(found)[::-1]


def cases(recordings, machines=MACHINES + SMALL_MACHINES):
    """Each recording on each machine where every job fits alone, and full width is killed."""
    builds = (recorded(recording, *machine) for recording in recordings for machine in machines)
    return [build for build in builds if can_fit(build) and not plain(build, build.slots)]


class Governed:
    """One run of Stoker."""

    def __init__(self, build, history):
        records = Records()
        records.load_history(history)
        self.build, self.ledger, self.sharing = build, Ledger(records), Sharing()
        self.sharing.limits = [0]
        self.claims = deque([Claim([0], waits=True)], maxlen=round(CLAIM_DELAY_S / TICK_S))
        self.make = Make(build.tasks, build_tools.width_for(build.slots, CPUS))
        self.scheduler = Scheduler(records, self.sharing)
        self.repeats = self.oom_kills = 0
        self.seconds = math.inf

    def advance(self, now):
        make = self.make
        running = [process for process in make.processes if not process.job.held]
        speed = min(1, self.build.slots * self.build.cpu_share / (len(running) or 1))
        for process in running:
            process.waited_s += TICK_S * (1 - speed)
            if process.memory == process.wanted:
                process.run(TICK_S * speed)
        for process in make.reap():
            process.job.advance(now)
            self.ledger.finish(process.job)
        if make.failed and not make.processes:
            make.pending.extendleft(make.failed)
            make.failed, self.repeats = [], self.repeats + 1
        make.start(now)
        if make.is_done:
            self.seconds = min(self.seconds, now)

    def lose(self, process):
        self.make.processes.remove(process)
        self.make.failed.append(process.task)
        self.ledger.lose(process.job)

    def decide(self, now, reading):
        processes = list(self.make.processes)
        jobs = [process.job for process in processes]
        for process in processes:
            process.job.observe(process.memory, now, process.waited_s)
            process.waited_s = 0.0
        decision = self.scheduler.decide(
            jobs, now, self.build.slots, reading.room, reading.shortfall
        )
        for process in processes:
            process.job.set_held(process.job.id not in decision.run, now)
            if process.job.id in decision.evict:
                self.lose(process)


def grow(runs, free):
    """Let the running jobs take what they want. Returns whether they got all of it.

    Near the limit the agent looks more often, so it sees a large jump in several parts.
    """
    growing = [p for run in runs for p in run.make.processes if p.wanted > p.memory]
    growing = [process for process in growing if not process.job.held]
    wanted = sum([process.wanted - process.memory for process in growing])
    share = min(1, max(BYTES_BETWEEN_LOOKS, free / 2) / (wanted or 1))
    for process in growing:
        process.memory += math.ceil(share * (process.wanted - process.memory))
    return share == 1


def exchange_claims(runs, users):
    for run in runs:
        run.sharing.peers = [
            Peer(
                peer.claims[0],
                "" if users[peer] == users[run] else users[peer],
                runs.index(peer) < runs.index(run),
            )
            for peer in runs
            if peer is not run
        ]
    for run in runs:
        if (claim := run.sharing.claim()).limits:
            run.claims.append(claim)


def together(builds, histories, users=None):
    """Builds under one cap. `users` names each one's user, and None hides them from each other."""
    runs = [Governed(build, histories[index]) for index, build in enumerate(builds)]
    user_of = {run: users[index] for index, run in enumerate(runs)} if users else None
    cap, now = builds[0].cap, STOKER_START_S
    for run in runs if users else ():
        run.make.width = shared_width(run.make.width, cap, 0, [Peer(Claim())] * (len(runs) - 1))
    give_up_s = 40 * sum(build.floor_s for build in builds)

    def free():
        return cap - sum([STOKER_BYTES + run.make.memory for run in live])

    while (live := [run for run in runs if not run.make.is_done]) and now < give_up_s:
        for run in live:
            run.advance(now)
        if users:
            exchange_claims(live, user_of)
        for _ in range(LOOKS_PER_TICK):
            has_grown = grow(live, free())
            while free() < 0:
                pairs = [(run, process) for run in live for process in run.make.processes]
                run, largest = max(pairs, key=lambda pair: pair[1].memory)
                run.lose(largest)
                run.oom_kills += 1
            available = int(free())
            for run in live:
                run.decide(now, reading_under(int(cap), available, run.make.memory, CPUS))
            if has_grown:
                break
        now += TICK_S
    return [Outcome(r.seconds, r.repeats, r.oom_kills, r.ledger.take_records()) for r in runs]


def governed(build, history=()):
    return together([build], [history])[0]


class Result(NamedTuple):
    # How many times as fast as the best fixed -j a first build is.
    speed: float
    # The second build's time, as a multiple of the floor.
    over_floor: float
    first: Outcome
    second: Outcome


def measure(build):
    first = governed(build)
    second = governed(build, first.history)
    speed = best_fixed(build)[1] / first.seconds
    return Result(speed, second.seconds / build.floor_s, first, second)


def summary(results):
    outcomes = [outcome for result in results for outcome in (result.first, result.second)]
    return (
        f"first {geometric_mean(result.speed for result in results):.2f}, "
        f"second {geometric_mean(result.over_floor for result in results):.2f}; "
        f"of {len(outcomes)} builds, {sum(o.repeats > 0 for o in outcomes)} with a repeat and "
        f"{sum(o.oom_kills > 0 for o in outcomes)} with a kill"
    )


def _report_alone(title, builds):
    results = []
    for build in builds:
        results.append(measure(build))
        (width, seconds), (speed, over_floor, first, second) = best_fixed(build), results[-1]
        print(
            f"{build.name:26} -j{width:<3} {seconds / build.floor_s:.2f} x floor | "
            f"first {speed:.2f} x as fast, {first.repeats} repeats | "
            f"second {over_floor:.2f} x floor, {second.repeats} repeats",
            flush=True,
        )
    print(f"{title}: {summary(results)}\n")


def _report_together(build):
    outcomes = together([build] * 3, [()] * 3, ["one user"] * 3)
    ratio = max(outcome.seconds for outcome in outcomes) / governed(build).seconds / 3
    print(
        f"{build.name:26} {ratio:.2f} x one after another, {sum(o.repeats for o in outcomes)} "
        f"repeats, {sum(o.oom_kills for o in outcomes)} kills",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=case_of)
    parser.add_argument("--together", action="store_true", help="three builds under one cap")
    args = parser.parse_args()
    groups = {"All": args.cases}
    if not args.cases:
        groups = {"Tuning": cases(TUNING), "Held out": cases(HELD_OUT)}
    for title, builds in groups.items():
        if args.together:
            for build in builds:
                _report_together(build)
        else:
            _report_alone(title, builds)


if __name__ == "__main__":
    main()
