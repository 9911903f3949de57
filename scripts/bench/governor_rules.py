#!/usr/bin/env python3
"""Simulate the governor without each of its rules in turn, to show what each one gains.

It plays the tuning recordings, on idle CPUs and on busy ones, and the scale model.
"""

import argparse
import contextlib
import math
from collections import defaultdict
from statistics import geometric_mean
from unittest.mock import patch

import governor_simulator as simulator
from governor_builds import TUNING, modelled, varied
from governor_model import SHAPES

from tui.inside.governor import forecast, policy, scheduler
from tui.inside.governor.curves import Sample, sample_of
from tui.inside.governor.job import TrackedJob
from tui.inside.governor.records import Records

BUSY_CPU_SHARE = 0.25
# Each case is played this many times, with slightly different durations.
SEEDS = 3
_decide, _demand, _observe = policy.decide, scheduler._demand, TrackedJob.observe


def _changing_jobs(**fields):
    return lambda snapshot: _decide(
        snapshot._replace(jobs=[job._replace(**fields) for job in snapshot.jobs])
    )


def _growth_to_peak(self, age_s, memory, delays_s):
    return [self.peak - memory] * len(delays_s)


def _observe_wall_time(self, memory, now, waited_s=0):
    _observe(self, memory, now)


def _demand_by_arrival(job, of, is_largest, room, now):
    demand = _demand(job, of, is_largest, room, now)
    return demand._replace(rank=job.born_at) if job.started else demand


def _stay_as_it_is(job):
    return sample_of([job.memory], job.progress_s + forecast.GROWTH_S)


# What to replace, to switch each rule off.
RULES = {
    "curves": (Sample, "growth", _growth_to_peak),
    "CPU waits left out": (TrackedJob, "observe", _observe_wall_time),
    "running jobs as evidence": (Records, "add_running", lambda *_: None),
    "size classes": (Records, "of_each_size", lambda _: []),
    "matching by size": (forecast, "SIZE_WEIGHT", 0),
    "outgrown records dropped": (forecast, "OUTGROWN_RATIO", math.inf),
    "mean of records": (forecast, "NEAREST", 1),
    "guess from growth": (forecast, "_extrapolate", _stay_as_it_is),
    "late phases": (forecast, "FALLEN_SHARE", 0),
    "room to outlast": (forecast, "OUTLAST_RATIO", 0),
    "room to outgrow": (scheduler, "OUTGROW_SHARE", 0),
    "banker's algorithm": (policy, "decide", _changing_jobs(near_need=-math.inf)),
    "order of started jobs": (scheduler, "_demand", _demand_by_arrival),
    "start margin": (policy, "START_MARGIN_SHARE", 0),
    "prior peak": (scheduler, "PRIOR_SLOTS", 0),
    "backfill": (policy, "decide", _changing_jobs(overdue=True)),
    "long jobs first": (scheduler, "LONG_FIRST_RATIO", 0),
}


def report(title, off, builds, baseline=None):
    """Returns the mean seconds of each recording's first builds, and of its second builds."""
    with contextlib.ExitStack() as stack:
        for rule in off:
            stack.enter_context(patch.object(*RULES[rule]))
        results = [simulator.measure(build) for build in builds]
        outcomes = [outcome for r in results for outcome in (r.first, r.second)]
        groups = defaultdict(list)
        for build in [build for build in builds[::SEEDS] if build.slots <= 16]:
            outcomes.append(simulator.governed(build._replace(cpu_share=BUSY_CPU_SHARE)))
            after_it = simulator.governed(build, outcomes[-1].history)
            groups[f"{build.name.split()[0]}, after a busy build"].append(after_it)
        groups |= {
            shape: [simulator.governed(modelled(shape, seed + 1)) for seed in range(SEEDS)]
            for shape in SHAPES
        }
    for build, result in zip(builds, results, strict=True):
        groups[f"{build.name.split()[0]}, first"].append(result.first)
        groups[f"{build.name.split()[0]}, second"].append(result.second)
    seconds = {name: geometric_mean(o.seconds for o in group) for name, group in groups.items()}
    loss, worst = max((s / (baseline or seconds)[name] - 1, name) for name, s in seconds.items())
    print(
        f"{title:30} first {geometric_mean(r.speed for r in results):.2f} | "
        f"second {geometric_mean(r.over_floor for r in results):.2f} | "
        f"{sum(o.repeats > 0 for o in outcomes)} of {len(outcomes)} builds repeat | "
        f"{loss:.0%} longer on {worst}",
        flush=True,
    )
    return seconds


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    builds = [varied(build, seed) for build in simulator.cases(TUNING) for seed in range(SEEDS)]
    baseline = report("all rules", [], builds)
    for rule in RULES:
        report(f"no {rule}", [rule], builds, baseline)
    # What is left admits jobs on one predicted peak each.
    report("none of them", RULES, builds, baseline)


if __name__ == "__main__":
    main()
