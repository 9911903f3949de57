"""A job's memory over its life. Sizes are in bytes."""

from typing import List, NamedTuple, Sequence

# A profile has between half this many parts and this many, unless the job was very short.
MOST_PARTS = 48
# The length of a part until a job has outlived `MOST_PARTS` of them.
_FIRST_PART_S = 1 / 64
_FULL = 255


class Sample(NamedTuple):
    """One run of a job, as it was or as it is expected to be."""

    peak: int
    duration_s: float
    # The most memory that it had in each equal part of its life, in 255ths of the peak.
    profile: bytes

    def growth(self, age_s: float, memory: int, delays_s: Sequence[float]) -> List[float]:
        """What a job of that age and size will have gained after each delay. It ends with none."""
        peak, duration_s, profile = self
        unit, per_s, left_s = peak / _FULL, (len(profile) - 1e-6) / duration_s, duration_s - age_s
        return [
            profile[int((age_s + delay_s) * per_s)] * unit - memory if delay_s < left_s else -memory
            for delay_s in delays_s
        ]

    def sizes_at(self, ages_s: Sequence[float]) -> List[float]:
        """The ages must lie within its life."""
        peak, duration_s, profile = self
        unit, per_s = peak / _FULL, (len(profile) - 1e-6) / duration_s
        return [profile[int(age_s * per_s)] * unit for age_s in ages_s]

    def peak_until(self, age_s: float) -> float:
        peak, duration_s, profile = self
        return max(profile[: int(age_s / duration_s * len(profile)) + 1]) * peak / _FULL


def sample_of(sizes: Sequence[float], duration_s: float) -> Sample:
    """`sizes` holds the most memory in each equal part of a life, of which there may be many."""
    if len(sizes) > MOST_PARTS:
        edges = [index * len(sizes) // MOST_PARTS for index in range(MOST_PARTS + 1)]
        sizes = [max(sizes[a:b]) for a, b in zip(edges, edges[1:])]
    peak = max(1, *sizes)
    profile = [round(_FULL * size / peak) for size in sizes]
    return Sample(int(peak), max(duration_s, 0.001), bytes(profile))


class Trace:
    """The memory of a live job so far. It gets coarser with age, so its size is bounded."""

    def __init__(self) -> None:
        self.sizes = [0]
        self._part_s = _FIRST_PART_S

    def add(self, age_s: float, memory: int) -> None:
        while age_s >= MOST_PARTS * self._part_s:
            self.sizes = [max(self.sizes[i : i + 2]) for i in range(0, len(self.sizes), 2)]
            self._part_s *= 2
        self.sizes += [memory] * (int(age_s / self._part_s) + 1 - len(self.sizes))
        self.sizes[-1] = max(self.sizes[-1], memory)
