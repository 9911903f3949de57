#!/usr/bin/env python3
"""Run the governor's real forecaster and policy against simulated builds of many shapes.

It takes seconds where real processes take minutes, so try a change to the policy here first.
Each line gives the time as a multiple of the floor, and the jobs lost, without and with history.
"""

import argparse
import math
import random
import statistics
from collections import deque
from typing import NamedTuple

from governor_model import SHAPES, units_of

from tui.inside.governor import build_tools
from tui.inside.governor.budget import reading_under
from tui.inside.governor.forecast import Forecaster
from tui.inside.governor.job import TrackedJob, kind_and_folder
from tui.inside.governor.ledger import Ledger
from tui.inside.governor.scheduler import Scheduler

MIB = 1 << 20
# How long a newborn runs before it is noticed, while memory is short.
NOTICED_S = 0.005

# Memory as a share of the peak, over a job's progress from 0 to 1.
CURVES = {
    "ramp": lambda x: min(1, x / 0.7),
    "late": lambda x: 0.05 if x < 0.75 else 1,
    "instant": lambda x: 1,
    "parse": lambda x: 0.45 * min(1, x / 0.1) + 0.55 * x,
    "phases": lambda x: math.sqrt(x / 0.55) * 0.7 if x < 0.55 else min(1, (x - 0.55) / 0.3),
    "hump": lambda x: x / 0.3 if x < 0.3 else 0.3,
}


class Task(NamedTuple):
    name: str
    peak: float
    seconds: float
    curve: str


class Build(NamedTuple):
    tasks: list
    slots: int
    cap: float
    # The governor's period. Long builds are simulated more coarsely than they are governed.
    tick_s: float = 0.05
    # How fast one process, and all of them, can take memory.
    bytes_per_s: float = 1500 * MIB
    all_bytes_per_s: float = math.inf
    # The share of the cap that a neighbour takes when half of the jobs are done.
    neighbour: float = 0

    @property
    def floor_s(self):
        fills = {n: statistics.mean(c(i / 200) for i in range(200)) for n, c in CURVES.items()}
        return max(
            sum(t.seconds for t in self.tasks) / self.slots,
            sum(t.seconds * t.peak * fills[t.curve] for t in self.tasks) / self.cap,
            max(t.seconds for t in self.tasks),
        )


def model(shape, seed, neighbour=0.0, heavy_first=False):
    units = units_of(SHAPES[shape], seed)
    if heavy_first:
        units.sort(key=lambda u: int(u.name[-4:]) + 1000 * u.name.startswith("ops"))
    tasks = [
        Task(u.name, u.peak_mib * MIB, u.seconds, "late" if u.base_mib else "ramp") for u in units
    ]
    return Build(tasks, 128, 1900 * MIB, 0.06, all_bytes_per_s=1500 * MIB, neighbour=neighbour)


def tree(seed, slots, cap_mib, folders, curves, spread=0.6, tick_s=0.25):
    """`folders` holds (jobs, typical MiB, typical seconds). Size says little about duration."""
    rng, tasks = random.Random(seed), []
    for number, (jobs, mib, seconds) in enumerate(folders):
        for index in range(jobs):
            size = min(rng.lognormvariate(0, spread), 5)
            took_s = seconds * size * rng.lognormvariate(0, 0.4)
            tasks.append(Task(f"f{number}/u{index}", mib * size * MIB, took_s, rng.choice(curves)))
    return Build(tasks, slots, cap_mib * MIB, tick_s, bytes_per_s=min(1500, 60 / tick_s) * MIB)


def builds(seed):
    rng = random.Random(seed)
    many = [(rng.randint(3, 30), rng.choice([200, 400, 800, 2000]), 15) for _ in range(25)]
    kernels = [(300, 500, 20), (120, 8000, 200), (300, 900, 30)]
    return {
        **{shape: model(shape, seed) for shape in SHAPES},
        "forced": model("tight", seed, heavy_first=True),
        "neighbour": model("tight", seed, neighbour=0.4),
        "server": tree(seed, 64, 250_000, kernels, ["phases"], spread=0.35, tick_s=1),
        "desktop": tree(seed, 16, 14_000, many, ["parse", "phases", "hump"]),
        "laptop": tree(seed, 16, 2000, [(60, 300, 10)], ["parse"], spread=0.5, tick_s=0.1),
        "instant": tree(seed, 16, 1000, [(50, 120, 1)], ["instant"], 0.2, 0.02)._replace(
            all_bytes_per_s=2500 * MIB
        ),
        "giants": tree(seed, 8, 4000, [(20, 1100, 20)], list(CURVES), spread=0.3, tick_s=0.2),
    }


def drawn(seed):
    """A build of no fixed shape: its machine, folders, sizes, curves and pace are all drawn."""
    rng = random.Random(seed)
    slots, life_s = rng.choice([8, 16, 16, 32, 64]), rng.choice([2, 10, 60])
    # The memory that each slot may have, which the usual job is a part of and a heavy one exceeds.
    share = rng.choice([16, 200]) * MIB if life_s == 2 else 1000 * MIB
    curves = rng.choice([["parse"], ["phases"], ["ramp"], ["parse", "phases", "hump"]])
    curves = curves + ["late"] * (rng.random() < 0.1)
    usual, count, tasks = share * rng.choice([0.25, 0.5, 1, 2]), slots * rng.randint(5, 9), []
    while len(tasks) < count:
        folder, spread = f"f{len(tasks)}", rng.choice([0.3, 0.5])
        heavy_share, heavier = rng.choice([0, 0, 0.1, 0.1, 1]), rng.choice([3, 6, 15])
        for index in range(rng.randint(3, count // 2)):
            weight = heavier if rng.random() < heavy_share else 1
            size = min(rng.lognormvariate(0, spread), 3)
            peak = min(usual * weight, 0.2 * share * slots) * size
            took_s = life_s * weight**0.4 * size * rng.lognormvariate(0, 0.3)
            tasks.append(Task(f"{folder}/u{index}", peak, took_s, rng.choice(curves)))
    return Build(tasks, slots, share * slots, life_s / 35, bytes_per_s=60 * share / life_s)


class Process:
    def __init__(self, task, now):
        self.task, self.ran_s, self.memory = task, 0.0, 0.0
        self.job = TrackedJob(now)
        self.job.set_target(f"{task.name}.o", *kind_and_folder(f"{task.name}.o"))

    def wants(self):
        return (
            self.task.peak * CURVES[self.task.curve](self.ran_s / self.task.seconds) - self.memory
        )


def advance(build, processes):
    running = [process for process in processes if not process.job.held]
    spans_s = [build.tick_s if p.job.started else min(build.tick_s, NOTICED_S) for p in running]
    wanted = [min(p.wants(), build.bytes_per_s * s) for p, s in zip(running, spans_s, strict=True)]
    share = min(1, build.all_bytes_per_s * build.tick_s / max(1, sum(w for w in wanted if w > 0)))
    for process, change in zip(running, wanted, strict=True):
        process.memory += change * share if change > 0 else change
        if process.wants() < 0.05 * process.task.peak:
            process.ran_s += build.tick_s


def best_fixed(build):
    """The widest fixed -j that stays under the cap, found with hindsight, and its time."""

    def run(width):
        pending, processes, now = deque(build.tasks), [], 0.0
        while pending or processes:
            while pending and len(processes) < width:
                processes.append(Process(pending.popleft(), now))
                processes[-1].job.started = True
            advance(build, processes)
            now += build.tick_s
            if sum(p.memory for p in processes) > build.cap * (1 - build.neighbour):
                return None
            processes = [p for p in processes if p.ran_s < p.task.seconds]
        return now

    best, low, high = (1, math.inf), 1, build.slots
    while low <= high:
        width = (low + high) // 2
        if took_s := run(width):
            best, low = (width, took_s), width + 1
        else:
            high = width - 1
    return best


def simulate(build, forecaster, trace=None):
    """Returns the seconds taken, and the jobs that were evicted and that the kernel killed."""
    ledger, scheduler = Ledger(forecaster), Scheduler(forecaster)
    width = build_tools.width_for(build.slots, build.slots)
    pending, processes, lost = deque(build.tasks), [], []
    now = neighbour = evicted = killed = 0
    while pending or processes or lost:
        if not processes:
            pending.extendleft(lost)
            lost.clear()
        # After a failure a build tool starts nothing more.
        while pending and len(processes) < width and not lost:
            processes.append(Process(pending.popleft(), now))
        advance(build, processes)
        now += build.tick_s
        if ledger.finished > len(build.tasks) / 2:
            neighbour = min(build.neighbour * build.cap, neighbour + 1000 * MIB * build.tick_s)
        for process in processes:
            process.job.observe(int(process.memory), now)
            if process.ran_s >= process.task.seconds:
                ledger.finish(process.job)
        processes = [p for p in processes if p.ran_s < p.task.seconds]
        victims = []
        while (free := build.cap - neighbour - sum(p.memory for p in processes)) < 0:
            victims.append(max(processes, key=lambda p: p.memory))
            processes.remove(victims[-1])
            killed += 1
        reading = reading_under(int(build.cap), int(free), int(build.cap - neighbour - free), 2)
        jobs = [process.job for process in processes]
        decision = scheduler.decide(jobs, now, build.slots, reading.room, reading.shortfall)
        for job in jobs:
            job.set_held(job.id not in decision.run, now)
        if trace:
            trace(now, processes)
        victims += [p for p in processes if p.job.id in decision.evict]
        processes = [p for p in processes if p.job.id not in decision.evict]
        evicted += len(decision.evict)
        for victim in victims:
            ledger.lose(victim.job)
            lost.append(victim.task)
        if now > 50 * build.tick_s * len(build.tasks) + 50_000 * build.tick_s:
            return math.inf, evicted, killed
    return now, evicted, killed


def measure(build, with_fixed):
    forecaster = Forecaster()
    row = [best_fixed(build)[1] / build.floor_s if with_fixed else math.nan]
    for _ in ("first build", "with history"):
        took_s, evicted, killed = simulate(build, forecaster)
        row += [took_s / build.floor_s, evicted, killed]
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(builds(1))}, and drawn")
    parser.add_argument("--draws", type=int, default=40, help="how many builds `drawn` stands for")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--fixed", action="store_true", help="also find the best fixed -j")
    args = parser.parse_args()
    columns = ("fixed", "first", "evicted", "killed", "second", "evicted", "killed")
    print(" " * 10, *(f"{column:>7}" for column in columns))
    for shape in args.shapes or [*builds(1), "drawn"]:
        if shape == "drawn":
            chosen = [drawn(seed + 1) for seed in range(args.draws)]
        else:
            chosen = [builds(seed + 1)[shape] for seed in range(args.seeds)]
        rows = [measure(build, args.fixed) for build in chosen]
        means = map(statistics.mean, zip(*rows, strict=True))
        print(f"{shape:10}", *(f"{mean:7.2f}" for mean in means), flush=True)
        if shape == "drawn" and args.fixed:
            ratios = sorted(fixed / first for fixed, first, *_ in rows)
            print(
                f"As fast as the best fixed -j: {statistics.geometric_mean(ratios):.2f} times "
                f"in the geometric mean, and {ratios[0]:.2f} at worst. "
                f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} were slower."
            )


if __name__ == "__main__":
    main()
