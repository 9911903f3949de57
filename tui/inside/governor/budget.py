"""How much memory the build may still take. Sizes are in bytes."""

import os
from typing import List, NamedTuple, Optional

from ..linux import cgroups, procfs
from ..linux.cpus import usable_cpus
from ..linux.procfs import PolledFile, field, meminfo_bytes

MIB = 1 << 20

_RESERVE_SHARE = 0.04
# About what one CPU can take before the agent has stopped it.
_RESERVE_BYTES_PER_CPU = 40 * MIB
_MOST_RESERVE_SHARE = 0.12
# With less than a third of the reserve free, or than this, jobs are ended.
_MAX_FLOOR_BYTES = 1024 * MIB
_REVIEW_EVERY_S = 1.0
# Time stalled on memory, as a share of all time, that counts as being short.
_STALLED_SHARE = 0.1
_SWAPPED_BYTES_PER_S = MIB
_FULL_BELOW_SHARE = 0.1
_SQUEEZE_STEP = 0.25
_RELAX_STEP = 0.1
_TIGHTEST_SQUEEZE = 0.75


class BudgetReading(NamedTuple):
    # The limit that is nearest to being hit, and what is free under it.
    limit: int
    available: int
    # What the build may still grow by. Negative when it is over its budget.
    room: int
    # What must be given back now, before the kernel takes it.
    shortfall: int
    # Whether the limit is one that the kernel enforces without harm to the rest of the machine.
    contained: bool = False


def reading_under(limit: int, available: int, used: int, cpus: int) -> BudgetReading:
    """The reserve covers what jobs take between two looks, and the files that they run from."""
    for_cpus = min(cpus * _RESERVE_BYTES_PER_CPU, limit * _MOST_RESERVE_SHARE)
    reserve = max(limit * _RESERVE_SHARE, for_cpus)
    floor = min(reserve / 3, _MAX_FLOOR_BYTES)
    # Where others use most of a large machine, a share of the whole would leave the build nothing.
    reserve = min(reserve, max(2 * floor, (used + available) * _MOST_RESERVE_SHARE))
    # Once jobs must be ended, enough are ended to get clear of the floor.
    shortfall = 2 * floor - available if available < floor else 0
    return BudgetReading(limit, available, int(available - reserve), int(shortfall))


class _Scope:
    """One limit around the build."""

    contained = False

    def __init__(self, pressure_path: str) -> None:
        self.limit = 0
        # The share of free memory that is not to be trusted, while there are signs of shortage.
        self.squeeze = 0.0
        self._pressure = PolledFile(pressure_path)
        self._stalled_us: Optional[int] = None
        self._swapped: Optional[int] = None

    def available(self) -> int:
        raise NotImplementedError

    def _read_limit(self) -> int:
        raise NotImplementedError

    def _swapped_bytes(self) -> int:
        raise NotImplementedError

    def _is_full(self) -> bool:
        """Whether signs of shortage can be about this limit."""
        return True

    def read(self, used: int, margin: float) -> BudgetReading:
        reading = reading_under(self.limit, self.available(), used, usable_cpus())
        distrusted = max(0, reading.available) * self.squeeze + self.limit * margin
        return reading._replace(room=reading.room - int(distrusted), contained=self.contained)

    def review(self, elapsed_s: float) -> None:
        self.limit = self._read_limit()
        some = self._pressure.read().partition(b"\n")[0]
        stalled_us, swapped = int(some.rpartition(b"=")[2] or 0), self._swapped_bytes()
        if self._stalled_us is not None and self._swapped is not None:
            is_short = self._is_full() and (
                stalled_us - self._stalled_us > _STALLED_SHARE * elapsed_s * 1e6
                or swapped - self._swapped > _SWAPPED_BYTES_PER_S * elapsed_s
            )
            step = _SQUEEZE_STEP if is_short else -_RELAX_STEP
            self.squeeze = min(_TIGHTEST_SQUEEZE, max(0.0, self.squeeze + step))
        self._stalled_us, self._swapped = stalled_us, swapped


class _HostScope(_Scope):
    def __init__(self, proc: str) -> None:
        super().__init__(proc + "/pressure/memory")
        self._meminfo = PolledFile(proc + "/meminfo")
        self._vmstat = proc + "/vmstat"

    def available(self) -> int:
        text = self._meminfo.read()
        older = (b"MemFree:", b"Active(file):", b"Inactive(file):")
        labels = (b"MemAvailable:",) if b"MemAvailable:" in text else older
        return sum(meminfo_bytes(text, label) for label in labels)

    def _read_limit(self) -> int:
        return meminfo_bytes(self._meminfo.read(), b"MemTotal:")

    def _is_full(self) -> bool:
        # Someone's container that thrashes at its own limit shows in the machine's figures too.
        return meminfo_bytes(self._meminfo.read(), b"MemFree:") < self.limit * _FULL_BELOW_SHARE

    def _swapped_bytes(self) -> int:
        return (field(procfs.read(self._vmstat), b"pswpout ") or 0) * procfs.PAGE_BYTES


class _CgroupScope(_Scope):
    contained = True

    def __init__(self, folder: str, is_outermost: bool) -> None:
        super().__init__(folder + "/memory.pressure")
        self._folder = folder
        self._is_outermost = is_outermost
        self._is_v1 = os.path.exists(folder + "/memory.usage_in_bytes")
        self._usage = PolledFile(
            folder + ("/memory.usage_in_bytes" if self._is_v1 else "/memory.current")
        )
        self._stat = PolledFile(folder + "/memory.stat")
        self._reclaimable = (
            (b"total_active_file ", b"total_inactive_file ")
            if self._is_v1
            else (b"active_file ", b"inactive_file ", b"slab_reclaimable ")
        )

    def available(self) -> int:
        stat = self._stat.read()
        cache = sum(field(stat, label) or 0 for label in self._reclaimable)
        return self.limit - max(0, int(self._usage.read() or 0) - cache)

    def _read_limit(self) -> int:
        limits = cgroups.memory_limits(self._folder)
        if self._is_v1 and self._is_outermost:
            # This includes the limits of the groups above, which a container cannot see.
            limits.append(field(self._stat.read(), b"hierarchical_memory_limit ") or 0)
        return min(filter(None, limits), default=0)

    def _swapped_bytes(self) -> int:
        if self._is_v1:
            return field(self._stat.read(), b"total_swap ") or 0
        return sum(cgroups.numbers(self._folder, "memory.swap.current"))


class Budget:
    def __init__(self, margin: float = 0.0, proc: str = "/proc") -> None:
        self._margin = margin
        folders = cgroups.enclosing("memory", proc)
        self._host = _HostScope(proc)
        self._groups = [_CgroupScope(folder, folder == folders[-1]) for folder in folders]
        self._binding: List[_Scope] = []
        self._reviewed_at: Optional[float] = None
        counters = [f + name for f in folders for name in ("/memory.events", "/memory.oom_control")]
        files = map(PolledFile, [*counters, proc + "/vmstat"])
        self._oom = next((g for g in files if field(g.read(), b"oom_kill ") is not None), None)
        self._earlier_kills = 0
        self.reset_oom_kills()

    def reset_oom_kills(self) -> None:
        self._earlier_kills += self.oom_kills() or 0

    def oom_kills(self) -> Optional[int]:
        """In the build's own group, which it may share. None where the kernel does not count."""
        kills = field(self._oom.read(), b"oom_kill ") if self._oom else None
        return None if kills is None else kills - self._earlier_kills

    def _review(self, now: float) -> None:
        """Read the limits, which change slowly, and the rates, which need an interval."""
        elapsed_s = _REVIEW_EVERY_S if self._reviewed_at is None else now - self._reviewed_at
        if elapsed_s >= _REVIEW_EVERY_S:
            self._reviewed_at = now
            for scope in (self._host, *self._groups):
                scope.review(elapsed_s)
            limited = [group for group in self._groups if 0 < group.limit < self._host.limit]
            self._binding = [self._host, *limited]

    def read(self, now: float, used: int, chosen_limit: Optional[int]) -> BudgetReading:
        """`used` is the build's own memory, and `chosen_limit` the user's limit on that."""
        self._review(now)
        readings = [scope.read(used, self._margin) for scope in self._binding]
        if chosen_limit:
            chosen = reading_under(chosen_limit, chosen_limit - used, used, usable_cpus())
            # In a container the cgroup has this same limit, and the kernel enforces it.
            if not any(r.contained and r.limit <= chosen_limit for r in readings):
                readings.append(chosen._replace(shortfall=max(0, used - chosen_limit)))
        tightest = min(readings, key=lambda reading: (-reading.shortfall, reading.room))
        return tightest._replace(room=min(reading.room for reading in readings))
