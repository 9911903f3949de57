"""What is known of one job, apart from its processes. Sizes are in bytes."""

import itertools
import os
from typing import Optional, Tuple

from .curves import Sample, Trace, sample_of

_IDS = itertools.count(1)
# A held job does not grow once it has stopped. It is still sampled, since someone may kill it.
_STOPS_IN_S = 0.02
_REST_S = 2.0
# Growth is averaged over about this share of a job's life, and at least this long. A job that was
# seen for only an instant would otherwise seem to grow so fast that it could never run again.
_RECENT_SHARE = 0.1
_RECENT_S = 0.08
# A new job may run for this long before it is noticed.
UNNOTICED_S = 0.2


class TrackedJob:
    def __init__(self, now: float) -> None:
        self.id = next(_IDS)
        self.name = ""
        # Jobs of one kind and folder tend to be alike.
        self.kind = self.folder = ""
        # What `hints` has read. Each is zero where it is not known.
        self.effort = self.logged_s = 0.0
        self.has_hints = False
        # Whether all that it has run so far is the likes of `echo` and `mkdir`.
        self.is_incidental = False
        self.born_at = now
        # Whether it was ever allowed to run. A new job runs only until it is noticed.
        self.started = False
        self.held = False
        # Waiting in the kernel for another process, so it needs no slot.
        self.blocked = False
        # Whether it may be evicted. If not, it can only be held.
        self.may_end = True
        # Since when it has been the first in line for memory.
        self.first_since: Optional[float] = None
        self.memory = 0
        self.peak = 0
        # Time spent running, and the part of it that was not spent waiting for a CPU. Curves use
        # the second, so that they are the same on a busy machine as on an idle one.
        self.age_s = self.progress_s = 0.0
        self.trace = Trace()
        # Recent growth, in bytes a second.
        self.bytes_per_s = 0.0
        self._clock = self._held_at = self._observed_at = now
        self._waited_s = 0.0

    def set_target(self, name: str, kind: str, folder: str) -> None:
        self.name, self.kind, self.folder = name, kind, folder

    @property
    def is_trivial(self) -> bool:
        """Holding such a job would only delay the one that comes after it in the recipe."""
        return self.is_incidental and self.age_s < UNNOTICED_S

    def start(self) -> None:
        self.started, self.first_since = True, None

    def advance(self, now: float) -> None:
        if not self.held:
            self.age_s += now - self._clock
        self._clock = now

    def set_held(self, held: bool, now: float) -> None:
        self.advance(now)
        self.held, self._held_at = held, now

    def observe(self, memory: int, now: float, waited_s: float = 0) -> None:
        """`waited_s` is how long it has waited for a CPU since the last call."""
        self.advance(now)
        self._waited_s += waited_s
        ran_s = max(0, self.age_s - self._waited_s - self.progress_s)
        self.progress_s += ran_s
        recent_s = max(_RECENT_S, _RECENT_SHARE * self.progress_s)
        grown = self.bytes_per_s * recent_s + max(0, memory - self.peak)
        self.bytes_per_s = grown / (recent_s + ran_s)
        self._observed_at = now
        self.memory = memory
        self.peak = max(self.peak, memory)
        self.trace.add(self.progress_s, memory)

    def is_resting(self, now: float) -> bool:
        """Whether it has been held since before its last sample, which is still recent."""
        was_stopped = self._observed_at > self._held_at + _STOPS_IN_S
        return self.held and was_stopped and self._observed_at > now - _REST_S

    def sample(self) -> Sample:
        return sample_of(self.trace.sizes, max(self.progress_s, self.age_s - self._waited_s))


def kind_and_folder(target: str) -> Tuple[str, str]:
    """A target's kind, such as `.cu.o`, and its folder."""
    folder, base = os.path.split(target)
    endings = [part for part in base.split(".")[1:] if part.isalpha()]
    return "." + ".".join(endings[-2:]), folder
