"""How many CPUs the build may use."""

import functools
import math
import os

from . import cgroups


def cpu_count(proc: str = "/proc") -> int:
    """The affinity mask, or the tightest enclosing quota where that is less."""
    cpus = len(os.sched_getaffinity(0))
    for folder in cgroups.enclosing("cpu", proc):
        quota = cgroups.numbers(folder, "cpu.max") or (
            cgroups.numbers(folder, "cpu.cfs_quota_us")
            + cgroups.numbers(folder, "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            cpus = min(cpus, math.ceil(quota[0] / quota[1]))
    return cpus


usable_cpus = functools.lru_cache(maxsize=None)(cpu_count)
