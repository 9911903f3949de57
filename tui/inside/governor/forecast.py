"""Predicts each job's memory from its own last build, or else from similar jobs.

A family is a set of finished jobs of one kind, or of one kind and folder. Sizes are in bytes.
"""

import math
from collections import OrderedDict, deque
from itertools import cycle
from typing import Any, Deque, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from .curves import Curve, Sample, sample_of, size_ratio
from .job import TrackedJob, kind_and_folder

MOST_TARGETS = 50000
_MOST_FAMILIES = 2000
_SAMPLES_PER_FAMILY = 80
# Samples this many times their family's mean peak are rare, so they are kept for longer.
_RARE_RATIO = 2
_RARE_PER_FAMILY = 30
# The first jobs of a family to finish are its quick ones. The rest are taken to last longer by this
# share, which halves once so many have finished.
_SLOWER_SHARE = 0.4
_SLOWER_HALVED_BY = 10
_MAX_CURVE_SAMPLES = 9
# Durations are varied by these factors, since no job takes exactly as long as a sample did.
_STRETCHES = (1.0, 1.15, 0.9)
# Jobs whose ages and sizes are within these factors of each other share a forecast.
_SAME_AGE_LOG = math.log(1.15)
_SAME_SIZE_LOG = math.log(1.3)
# No job is expected to end before it has reached this many times its age.
_MIN_LIFE_RATIO = 1.2
# A sample whose size differs from the job's by more than this is not used.
_MAX_SIZE_GAP_LOG = math.log(2.0)
# Another folder's family is used only if this share of it is larger than the job by this ratio.
_LARGER_RATIO = 1.3
_LARGER_SHARE = 0.1
# How far a job may be ahead of a sample, or behind it, and still match it.
_AGE_SLACK_RATIO = 1.25
_AGE_SLACK_S = 0.06
# The share of its life that a job may have behind it: one of a new kind, and one that has only
# outlasted the others of its kind.
_EARLY_PROGRESS = (0.21, 0.28, 0.38, 0.5)
_LATE_PROGRESS = (0.6, 0.75, 0.9)
# Added to a new job's age, since any job that uses much memory runs for seconds.
_HEAD_START_S = 0.5
# A job that has stopped growing may start again: this is the share of its mean pace assumed.
_MIN_RATE_SHARE = 0.2
_CAUTIOUS_QUANTILE = 0.75
# This many finished jobs make a forecast more than a guess. A target's own record counts as more.
_TRUSTED_COUNT = 4
_OWN_RECORD_COUNT = 1 << 30
_DRIFT_RATIO = 1.1
_KILLED_PEAK_RATIO = 1.5
_MAX_STDDEV_SHARE = 0.5

# A target's name, peak, seconds and profile, as history keeps them.
TargetRecord = Tuple[str, int, float, str]


def to_record(name: str, sample: Sample) -> TargetRecord:
    return name, sample.peak, round(sample.duration_s, 3), sample.profile.hex()


def _representatives(samples: Sequence[Sample]) -> Iterator[Tuple[float, Sample]]:
    """A few samples whose weighted mean is that of all. The rare large ones are not left out."""
    if len(samples) <= _MAX_CURVE_SAMPLES:
        repeated = list(samples) * (len(_STRETCHES) if len(samples) < len(_STRETCHES) else 1)
        yield from ((1 / len(repeated), sample) for sample in repeated)
        return
    areas = sorted((sample.peak * sample.duration_s + 1, sample) for sample in samples)
    stride = sum(area for area, _ in areas) / _MAX_CURVE_SAMPLES
    passed = stride / 2
    for area, sample in areas:
        picks, passed = divmod(passed + area, stride)
        if picks:
            yield picks * stride / area / len(samples), sample


class Forecast:
    """For a job and those of about its age and size. Each sample is one possible outcome."""

    def __init__(self, samples: Sequence[Sample], job: TrackedJob, peer_count: int) -> None:
        # How many finished jobs of the same folder it is based on.
        self.peer_count = peer_count
        self.has_history = peer_count >= _TRUSTED_COUNT
        self.peak = sum(sample.peak for sample in samples) / len(samples)
        self.duration_s = sum(sample.duration_s for sample in samples) / len(samples)
        variance = sum((sample.peak - self.peak) ** 2 for sample in samples) / len(samples)
        stddev = min(math.sqrt(variance), _MAX_STDDEV_SHARE * self.peak)
        self.peak_stddev = stddev + (_DRIFT_RATIO - 1) * self.peak
        ahead = sorted(sample.peak_after(job.age_s) for sample in samples)
        # A cautious estimate of its peak from now on.
        self.cautious_peak = ahead[int(_CAUTIOUS_QUANTILE * len(ahead))] * _DRIFT_RATIO
        self._samples = samples
        self._age_s, self._bytes_per_s = job.age_s, job.bytes_per_s
        self._memory = None if peer_count >= _OWN_RECORD_COUNT else job.memory
        self._curve: Optional[Curve] = None

    def scale_for(self, job: TrackedJob) -> float:
        """How many times larger the job is than this forecast expects at its age."""
        if self._memory is None:
            return 1
        expected = self._memory + self._bytes_per_s * max(0, job.age_s - self._age_s)
        return max(1, size_ratio(job.memory, expected, self.peak))

    def future_of(self, job: TrackedJob, moments: Sequence[float]) -> List[float]:
        """The job's expected memory after running on for each of those times."""
        if self._curve is None:
            shortest_s, chosen = self._age_s * _MIN_LIFE_RATIO, _representatives(self._samples)
            self._curve = Curve(
                (weight, sample._replace(duration_s=max(sample.duration_s * stretch, shortest_s)))
                for (weight, sample), stretch in zip(chosen, cycle(_STRETCHES))
            )
        scale = self.scale_for(job)
        return [size * scale for size in self._curve.over(job.age_s, moments)]


def _bucket(amount: float, unit: float, width: float) -> int:
    return int(math.log1p(amount / unit) / width)


class _Family:
    def __init__(self) -> None:
        self.samples: Deque[Sample] = deque(maxlen=_SAMPLES_PER_FAMILY)
        self._rare: Deque[Sample] = deque(maxlen=_RARE_PER_FAMILY)
        self.peak = 0.0
        # Changes when enough has been learned to be worth forecasting again.
        self.version = 0
        self._added_since_version = 0

    def add(self, sample: Sample) -> None:
        is_full = len(self.samples) == _SAMPLES_PER_FAMILY
        if is_full and self.samples[0].peak > _RARE_RATIO * self.peak:
            self._rare.append(self.samples[0])
        self.samples.append(sample)
        self.peak += (sample.peak - self.peak) / len(self.samples)
        self._added_since_version += 1
        if self._added_since_version >= len(self.samples) ** 2 / _SAMPLES_PER_FAMILY:
            self.version, self._added_since_version = self.version + 1, 0

    def peers_of(self, job: TrackedJob) -> Sequence[Sample]:
        """The rare large samples count only once the job is above the family's mean peak."""
        return [*self.samples, *self._rare] if job.peak > self.peak else self.samples

    def has_room_for(self, job: TrackedJob) -> bool:
        """False for a job that is already about as large as the family's largest samples."""
        larger = sum(sample.peak >= job.peak * _LARGER_RATIO for sample in self.samples)
        return larger >= len(self.samples) * _LARGER_SHARE

    def nearest(self, job: TrackedJob) -> List[Sample]:
        """Those that lived to the job's age and were most like it then, scaled to its size."""
        age_s, memory = job.age_s, job.memory
        earlier_s = age_s / _AGE_SLACK_RATIO - _AGE_SLACK_S
        later_s = age_s * _AGE_SLACK_RATIO + _AGE_SLACK_S
        scaled = []
        for sample in self.peers_of(job):
            if sample.duration_s > age_s:
                sizes = (sample.at(earlier_s), sample.at(min(later_s, sample.duration_s * 0.999)))
                scale = size_ratio(memory, sorted((memory, *sizes))[1], sample.peak)
                scaled.append((abs(math.log(scale)), scale, sample))
        reach = min(min(scaled)[0] + _SAME_SIZE_LOG, _MAX_SIZE_GAP_LOG) if scaled else 0
        slower = 1 + _SLOWER_SHARE / (1 + len(self.samples) / _SLOWER_HALVED_BY)
        return [
            Sample(
                int(max(sample.peak * scale, memory)), sample.duration_s * slower, sample.profile
            )
            for distance, scale, sample in scaled
            if distance <= reach
        ]


def _extrapolate(
    job: TrackedJob, progresses: Iterable[float], head_start_s: float = 0
) -> List[Sample]:
    """Possible outcomes if the job goes on growing at its present rate."""
    age_s = max(job.age_s, 0.01)
    bytes_per_s = max(job.bytes_per_s, _MIN_RATE_SHARE * job.peak / age_s)
    past = [*job.trace, (age_s * 1.001, job.memory)]
    return [
        sample_of([*past, (life_s, job.peak + bytes_per_s * (life_s - age_s))], life_s)
        for life_s in ((age_s + head_start_s) / progress for progress in progresses)
    ]


def _keeps_up(job: TrackedJob, older: TrackedJob) -> bool:
    """Whether it is not much smaller than the older job was at its age."""
    ratio = size_ratio(job.memory, older.memory_at(job.age_s), older.peak)
    return math.log(ratio) > -_MAX_SIZE_GAP_LOG


class Forecaster:
    def __init__(self) -> None:
        self.largest_peak = 0
        self._targets: "OrderedDict[str, Sample]" = OrderedDict()
        self._families: "OrderedDict[str, _Family]" = OrderedDict()
        self._cache: Dict[Any, Forecast] = {}

    def load_history(self, history: Iterable[TargetRecord]) -> None:
        job = TrackedJob(0)
        for name, peak, duration_s, profile in history:
            job.set_target(name, *kind_and_folder(name))
            self.learn(job, Sample(peak, max(duration_s, 0.001), bytes.fromhex(profile)))

    def known(self, name: str) -> Optional[Sample]:
        return self._targets.get(name)

    def _family_of(self, job: TrackedJob) -> Optional[_Family]:
        return next(filter(None, map(self._families.get, job.families)), None)

    def usual_peak(self, job: TrackedJob) -> float:
        """A rough forecast, from its name alone."""
        known = self._targets.get(job.name) or self._family_of(job)
        return known.peak if known else 0

    def peak_beyond(self, job: TrackedJob) -> float:
        """The likely peak of a job that was killed, from similar jobs that grew larger."""
        family = self._family_of(job)
        larger = [s.peak for s in family.samples if s.peak > job.peak] if family else []
        return max(larger) if larger else job.peak * _KILLED_PEAK_RATIO

    def learn(self, job: TrackedJob, sample: Sample) -> None:
        self.largest_peak = max(self.largest_peak, sample.peak)
        self._targets[job.name] = sample
        self._targets.move_to_end(job.name)
        if len(self._targets) > MOST_TARGETS:
            self._targets.popitem(last=False)
        for name in job.families:
            if name not in self._families:
                self._families[name] = _Family()
            self._families[name].add(sample)
            self._families.move_to_end(name)
        while len(self._families) > _MOST_FAMILIES:
            self._families.popitem(last=False)

    def _compare(self, job: TrackedJob) -> Forecast:
        """Use similar jobs. The fewer have finished, the more weight extrapolation gets."""
        families = [self._families.get(name) for name in job.families]
        own = families[0].peers_of(job) if families[0] else ()
        samples = families[0].nearest(job) if families[0] else []
        # A job that is only slower than the others of its folder still matches them.
        samples = samples or [s for s in own if s.peak >= job.peak and s.duration_s > job.age_s]
        peer_count = evidence = len(samples)
        for family in families[1:]:
            if family and not samples and family.has_room_for(job):
                samples = family.nearest(job)
                evidence = min(len(samples), _TRUSTED_COUNT // 2)
        if not samples:
            evidence = sum(sample.peak >= job.peak / 2 for sample in own)
            samples = _extrapolate(job, _LATE_PROGRESS) if evidence else []
        if evidence < _TRUSTED_COUNT:
            extrapolated = _extrapolate(job, _EARLY_PROGRESS, _HEAD_START_S)
            if samples:
                usual = sum(sample.peak for sample in samples) // len(samples)
                extrapolated = [
                    sample._replace(peak=min(max(sample.peak, usual), 2 * usual))
                    for sample in extrapolated
                ]
            samples = samples * math.ceil(2 * evidence / (len(samples) or 1)) + extrapolated
        return Forecast(samples, job, peer_count)

    def _forecast(self, job: TrackedJob) -> Forecast:
        age = _bucket(job.age_s, 0.3, _SAME_AGE_LOG)
        own = self._targets.get(job.name)
        if own and job.peak <= own.peak * _DRIFT_RATIO:
            key: Tuple[Any, ...] = (own, age)
            if key not in self._cache:
                # On a busier machine it is slower, but no larger.
                slowed = own._replace(duration_s=max(own.duration_s, job.age_s * 1.1))
                self._cache[key] = Forecast([slowed], job, _OWN_RECORD_COUNT)
            return self._cache[key]
        family = self._family_of(job)
        version = (id(family), family.version) if family else None
        key = (job.families[0], version, age, _bucket(job.memory, 1 << 20, _SAME_SIZE_LOG))
        if key not in self._cache:
            self._cache[key] = self._compare(job)
        return self._cache[key]

    def predict(self, jobs: Sequence[TrackedJob]) -> List[Forecast]:
        """One forecast for each of all the jobs that are alive."""
        if len(self._cache) > 500 + 2 * len(jobs):
            self._cache.clear()
        forecasts = [self._forecast(job) for job in jobs]
        # A folder's small jobs finish first. While its long-running jobs outnumber those that have
        # finished, a younger job uses the forecast of the median long-running one.
        unmatched: Dict[str, List[Tuple[TrackedJob, Forecast]]] = {}
        for job, forecast in zip(jobs, forecasts):
            if not forecast.peer_count and job.started:
                unmatched.setdefault(job.families[0], []).append((job, forecast))
        proxies = {}
        for family, found in unmatched.items():
            half_s = max(job.age_s for job, _ in found) / 2
            oldest_running = [pair for pair in found if pair[0].age_s >= half_s]
            oldest_running.sort(key=lambda pair: pair[1].peak)
            proxies[family] = (len(oldest_running), *oldest_running[len(oldest_running) // 2])
        for index, job in enumerate(jobs):
            if job.families[0] in proxies:
                count, older, proxy = proxies[job.families[0]]
                own = forecasts[index]
                is_behind = job.age_s < older.age_s and job.peak <= older.peak
                is_better = proxy.peak > own.peak or not own.has_history
                if is_behind and count > own.peer_count and is_better and _keeps_up(job, older):
                    forecasts[index] = proxy
        return forecasts
