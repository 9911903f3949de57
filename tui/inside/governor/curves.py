"""A job's memory over its life: as it was, and as it is expected to be."""

from bisect import bisect_right
from typing import Iterable, List, NamedTuple, Sequence, Tuple

# The shares of a job's life at which its memory is remembered. Early ones tell jobs apart.
_MARKS = (0, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1)
PROFILE_LENGTH = len(_MARKS) - 1
_STEPS = 24
# Below this share of its peak, a job's size says little about what it will become.
_NOISE_SHARE = 0.05


def interpolate(xs: Sequence[float], ys: Sequence[float], x: float) -> float:
    index = bisect_right(xs, x)
    if index >= len(xs):
        return ys[-1]
    share = (x - xs[index - 1]) / (xs[index] - xs[index - 1])
    return ys[index - 1] + share * (ys[index] - ys[index - 1])


def size_ratio(memory: float, expected: float, peak: float) -> float:
    """How many times larger a job is than was expected of one with that peak."""
    noise = _NOISE_SHARE * peak + 1
    return (memory + noise) / (expected + noise)


class Sample(NamedTuple):
    """A finished job."""

    peak: int
    duration_s: float
    # Its memory at each mark but the first, in 255ths of the peak.
    profile: bytes

    def at(self, age_s: float) -> float:
        peak, duration_s, profile = self
        if not 0 < age_s < duration_s:
            return 0
        life = age_s / duration_s
        index = bisect_right(_MARKS, life, 1, PROFILE_LENGTH) - 1
        low = profile[index - 1] if index else 0
        share = (life - _MARKS[index]) / (_MARKS[index + 1] - _MARKS[index])
        return (low + share * (profile[index] - low)) * peak / 255

    def peak_after(self, age_s: float) -> float:
        passed = bisect_right(_MARKS, age_s / self.duration_s) - 1
        return max(self.profile[max(0, passed - 1) :]) * self.peak / 255


def sample_of(trace: Sequence[Tuple[float, float]], duration_s: float) -> Sample:
    """`trace` holds ages and sizes, and starts at zero."""
    ages, sizes = zip(*trace)
    duration_s, peak = max(duration_s, 0.001), max(*sizes, 1)
    profile = [int(255 * interpolate(ages, sizes, mark * duration_s) / peak) for mark in _MARKS[1:]]
    # The peak may lie between two marks.
    nearest = bisect_right(_MARKS, ages[sizes.index(max(sizes))] / duration_s * 0.999) - 1
    profile[min(nearest, PROFILE_LENGTH - 1)] = 255
    return Sample(int(peak), duration_s, bytes(profile))


class Curve:
    """The weighted mean of a job's possible outcomes. A job that has ended counts as zero."""

    def __init__(self, samples: Iterable[Tuple[float, Sample]]) -> None:
        weighted = list(samples)
        self._step_s = max(sample.duration_s for _, sample in weighted) / _STEPS
        self._values = [
            sum([weight * sample.at(index * self._step_s) for weight, sample in weighted])
            for index in range(_STEPS)
        ] + [0.0]

    def over(self, age_s: float, moments: Sequence[float]) -> List[float]:
        values, found = self._values, []
        for moment in moments:
            place = (age_s + moment) / self._step_s
            index = int(place)
            if index < _STEPS:
                found.append(values[index] + (values[index + 1] - values[index]) * (place - index))
            else:
                found.append(0.0)
        return found
