"""How often the agent looks and samples: more often as memory runs short, within a CPU budget."""

from ..linux.cpus import usable_cpus
from .budget import BudgetReading
from .job import UNNOTICED_S

TICK_S = 0.08
TICK_WHEN_UNGOVERNED_S = 0.25
_TICK_WHEN_TIGHT_S = 0.025
_TICK_WHEN_SHORT_S = 0.01
# Memory is short with less room than this share of the limit.
_SHORT_SHARE = 1 / 8
# Several times what one CPU can take in a slow tick.
_ROOMY_BYTES_PER_CPU = 768 << 20
# The pause after a decision or a sample is this many times its CPU time, unless memory drops.
REST_RATIO = 15
# While there is room, the pause after a tick is this many times its CPU time, up to a limit.
# No slot is idle meanwhile, since a new job runs until it is noticed.
REST_RATIO_WHEN_ROOMY = 40
_SAMPLE_EVERY_S = 0.25
_SAMPLE_WHEN_TIGHT_S = 0.06
# While there is room, sampling is kept to about a hundredth of a CPU.
_SAMPLE_PER_PROCESS_S = 0.002
# Free memory falling by this share calls for a sample at once.
_SUDDEN_DROP_SHARE = 1 / 8


def until_next_tick_s(
    reading: BudgetReading, governs: bool, is_tight: bool, cost_s: float
) -> float:
    """`governs` says whether memory is governed, and `cost_s` is the last tick's CPU time."""
    if governs and reading.room < reading.limit * _SHORT_SHARE:
        return _TICK_WHEN_SHORT_S
    if is_tight or reading.room < usable_cpus() * _ROOMY_BYTES_PER_CPU:
        return _TICK_WHEN_TIGHT_S
    return min(max(TICK_S, REST_RATIO_WHEN_ROOMY * cost_s), UNNOTICED_S)


class Sampling:
    """When the jobs' memory was last measured, and whether that is due again."""

    def __init__(self, now: float, reading: BudgetReading) -> None:
        self.last_at = now - _SAMPLE_EVERY_S
        # The CPU time of the last tick that took a sample.
        self.cost_s = 0.0
        self._available = reading.available

    def is_due(self, now: float, reading: BudgetReading, processes: int, is_tight: bool) -> bool:
        every_s = max(_SAMPLE_EVERY_S, _SAMPLE_PER_PROCESS_S * processes)
        if is_tight:
            every_s = min(every_s, max(_SAMPLE_WHEN_TIGHT_S, REST_RATIO * self.cost_s))
        has_dropped = reading.available < self._available * (1 - _SUDDEN_DROP_SHARE)
        return reading.shortfall > 0 or has_dropped or now - self.last_at >= every_s

    def note(self, now: float, reading: BudgetReading) -> None:
        self.last_at, self._available = now, reading.available
