"""Predicts each job's memory from its own last build, or else from jobs that looked like it."""

import math
from collections import OrderedDict, deque
from itertools import cycle
from typing import Any, Deque, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from .curves import Curve, Sample, resemblance, sample_of
from .job import Job, likeness

MOST_TARGETS = 50000
_MOST_FAMILIES = 2000
_SAMPLES_PER_FAMILY = 80
# Members this many times the usual size are remembered for longer, or too few would be known.
_RARE = 2
_RARE_PER_FAMILY = 30
# The first jobs of a family to finish are its quick ones. The rest are taken to last longer by this
# share, which halves once so many have finished.
_SLOWER = 0.4
_SLOWER_HALVED_BY = 10
_MOST_WAYS = 9
# No job takes just as long as the one that it is compared with.
_STRETCHES = (1.0, 1.15, 0.9)
# Jobs whose ages and sizes are within these factors of each other share a forecast.
_AS_OLD = math.log(1.15)
_ALIKE = math.log(1.3)
# No job is expected to end before it has reached this many times its age.
_OUTLIVES = 1.2
_UNLIKE = math.log(2.0)
_ROOM_ABOVE = 1.3
_FEW = 0.1
# How far a job may be ahead of another, or behind it, and still be its like.
_BLUR = 1.25
_BLUR_S = 0.06
# The share of its life that a job may have behind it: one of a new kind, and one that has merely
# outlasted the others of its kind.
_EARLY_PROGRESS = (0.21, 0.28, 0.38, 0.5)
_LATE_PROGRESS = (0.6, 0.75, 0.9)
# Any job that matters lives for seconds, however young it is now.
_HEAD_START_S = 0.5
# A job that has stopped growing may start again: this is the share of its mean pace assumed.
_LEAST_PACE = 0.2
_CAUTIOUS_QUANTILE = 0.75
# So many finished jobs make a forecast more than a guess. A target's own past outweighs all.
_TRUSTED = 4
_OWN_PAST = 1 << 30
_DRIFT = 1.1
_CUT_SHORT = 1.5
_MOST_DOUBT = 0.5

# A target's name, peak, seconds and profile, as history keeps them.
Lesson = Tuple[str, int, float, str]


def lesson_of(name: str, sample: Sample) -> Lesson:
    return name, sample.peak, round(sample.duration_s, 3), sample.profile.hex()


def _representatives(samples: Sequence[Sample]) -> Iterator[Tuple[float, Sample]]:
    """A few samples whose weighted mean is that of all. The rare large ones are not left out."""
    if len(samples) <= _MOST_WAYS:
        repeated = list(samples) * (len(_STRETCHES) if len(samples) < len(_STRETCHES) else 1)
        yield from ((1 / len(repeated), sample) for sample in repeated)
        return
    areas = sorted((sample.peak * sample.duration_s + 1, sample) for sample in samples)
    stride = sum(area for area, _ in areas) / _MOST_WAYS
    passed = stride / 2
    for area, sample in areas:
        picks, passed = divmod(passed + area, stride)
        if picks:
            yield picks * stride / area / len(samples), sample


class Forecast:
    """For a job and those of about its age and size, from the ways in which they may go."""

    def __init__(self, ways: Sequence[Sample], job: Job, support: int) -> None:
        # How many finished jobs of the same folder stand behind it.
        self.support = support
        self.is_founded = support >= _TRUSTED
        self.peak = sum(way.peak for way in ways) / len(ways)
        self.duration_s = sum(way.duration_s for way in ways) / len(ways)
        variance = sum((way.peak - self.peak) ** 2 for way in ways) / len(ways)
        self.doubt = min(math.sqrt(variance), _MOST_DOUBT * self.peak) + (_DRIFT - 1) * self.peak
        ahead = sorted(way.peak_after(job.age_s) for way in ways)
        # What the rest of its life is unlikely to need more than.
        self.cautious_peak = ahead[int(_CAUTIOUS_QUANTILE * len(ahead))] * _DRIFT
        self._ways = ways
        self._age_s, self._pace = job.age_s, job.pace
        self._memory = None if support >= _OWN_PAST else job.memory
        self._curve: Optional[Curve] = None

    def scale_for(self, job: Job) -> float:
        """How much larger the job is than the one that this was made for would be by now."""
        if self._memory is None:
            return 1
        expected = self._memory + self._pace * max(0, job.age_s - self._age_s)
        return max(1, resemblance(job.memory, expected, self.peak))

    def future_of(self, job: Job, moments: Sequence[float]) -> List[float]:
        """The job's expected memory after running on for each of those times."""
        if self._curve is None:
            age_s, chosen = self._age_s, _representatives(self._ways)
            self._curve = Curve(
                (weight, way._replace(duration_s=max(way.duration_s * stretch, age_s * _OUTLIVES)))
                for (weight, way), stretch in zip(chosen, cycle(_STRETCHES))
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
        self.edition = 0
        self._news = 0

    def add(self, sample: Sample) -> None:
        if len(self.samples) == _SAMPLES_PER_FAMILY and self.samples[0].peak > _RARE * self.peak:
            self._rare.append(self.samples[0])
        self.samples.append(sample)
        self.peak += (sample.peak - self.peak) / len(self.samples)
        self._news += 1
        if self._news >= len(self.samples) ** 2 / _SAMPLES_PER_FAMILY:
            self.edition, self._news = self.edition + 1, 0

    def peers_of(self, job: Job) -> Sequence[Sample]:
        """The rare ones would make a job that is still small seem likelier to be one of them."""
        return [*self.samples, *self._rare] if job.peak > self.peak else self.samples

    def has_room_for(self, job: Job) -> bool:
        """A stranger that is already as large as its largest members is of another kind."""
        larger = sum(sample.peak >= job.peak * _ROOM_ABOVE for sample in self.samples)
        return larger >= len(self.samples) * _FEW

    def nearest(self, job: Job) -> List[Sample]:
        """Those that lived to the job's age and were most like it then, scaled to its size."""
        age_s, memory = job.age_s, job.memory
        earlier_s, later_s = age_s / _BLUR - _BLUR_S, age_s * _BLUR + _BLUR_S
        scaled = []
        for sample in self.peers_of(job):
            if sample.duration_s > age_s:
                sizes = (sample.at(earlier_s), sample.at(min(later_s, sample.duration_s * 0.999)))
                scale = resemblance(memory, sorted((memory, *sizes))[1], sample.peak)
                scaled.append((abs(math.log(scale)), scale, sample))
        reach = min(min(scaled)[0] + _ALIKE, _UNLIKE) if scaled else 0
        slower = 1 + _SLOWER / (1 + len(self.samples) / _SLOWER_HALVED_BY)
        return [
            Sample(
                int(max(sample.peak * scale, memory)), sample.duration_s * slower, sample.profile
            )
            for distance, scale, sample in scaled
            if distance <= reach
        ]


def _extrapolate(job: Job, progresses: Iterable[float], head_start_s: float = 0) -> List[Sample]:
    """What has lasted long, and is growing fast, will likely go on doing so."""
    age_s = max(job.age_s, 0.01)
    pace = max(job.pace, _LEAST_PACE * job.peak / age_s)
    past = [*job.trace, (age_s * 1.001, job.memory)]
    return [
        sample_of([*past, (life_s, job.peak + pace * (life_s - age_s))], life_s)
        for life_s in ((age_s + head_start_s) / progress for progress in progresses)
    ]


def _keeps_up(job: Job, elder: Job) -> bool:
    """Whether it is not much smaller than the elder was at its age."""
    return math.log(resemblance(job.memory, elder.memory_at(job.age_s), elder.peak)) > -_UNLIKE


class Forecaster:
    def __init__(self) -> None:
        self.largest_peak = 0
        self._targets: "OrderedDict[str, Sample]" = OrderedDict()
        self._families: "OrderedDict[str, _Family]" = OrderedDict()
        self._cache: Dict[Any, Forecast] = {}

    def recall(self, history: Iterable[Lesson]) -> None:
        job = Job(0)
        for name, peak, duration_s, profile in history:
            job.call(name, *likeness(name))
            self.learn(job, Sample(peak, max(duration_s, 0.001), bytes.fromhex(profile)))

    def known(self, name: str) -> Optional[Sample]:
        return self._targets.get(name)

    def _family_of(self, job: Job) -> Optional[_Family]:
        return next(filter(None, map(self._families.get, job.families)), None)

    def usual_peak(self, job: Job) -> float:
        """A rough forecast, from its name alone."""
        known = self._targets.get(job.name) or self._family_of(job)
        return known.peak if known else 0

    def peak_beyond(self, job: Job) -> float:
        """The likely peak of a job that was cut short, from its like that grew larger."""
        family = self._family_of(job)
        larger = [s.peak for s in family.samples if s.peak > job.peak] if family else []
        return max(larger) if larger else job.peak * _CUT_SHORT

    def learn(self, job: Job, sample: Sample) -> None:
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

    def _compare(self, job: Job) -> Forecast:
        """The fewer jobs like it have finished, the more it is feared to be of a larger kind."""
        families = [self._families.get(name) for name in job.families]
        own = families[0].peers_of(job) if families[0] else ()
        ways = families[0].nearest(job) if families[0] else []
        # One that is merely behind the others of its folder is still their like.
        ways = ways or [s for s in own if s.peak >= job.peak and s.duration_s > job.age_s]
        support = evidence = len(ways)
        for family in families[1:]:
            if family and not ways and family.has_room_for(job):
                ways = family.nearest(job)
                evidence = min(len(ways), _TRUSTED // 2)
        if not ways:
            evidence = sum(sample.peak >= job.peak / 2 for sample in own)
            ways = _extrapolate(job, _LATE_PROGRESS) if evidence else []
        if evidence < _TRUSTED:
            feared = _extrapolate(job, _EARLY_PROGRESS, _HEAD_START_S)
            if ways:
                usual = sum(way.peak for way in ways) // len(ways)
                feared = [way._replace(peak=min(max(way.peak, usual), 2 * usual)) for way in feared]
            ways = ways * math.ceil(2 * evidence / (len(ways) or 1)) + feared
        return Forecast(ways, job, support)

    def _forecast(self, job: Job) -> Forecast:
        age = _bucket(job.age_s, 0.3, _AS_OLD)
        own = self._targets.get(job.name)
        if own and job.peak <= own.peak * _DRIFT:
            key: Tuple[Any, ...] = (own, age)
            if key not in self._cache:
                # On a busier machine it is slower, but no larger.
                slowed = own._replace(duration_s=max(own.duration_s, job.age_s * 1.1))
                self._cache[key] = Forecast([slowed], job, _OWN_PAST)
            return self._cache[key]
        family = self._family_of(job)
        edition = (id(family), family.edition) if family else None
        key = (job.families[0], edition, age, _bucket(job.memory, 1 << 20, _ALIKE))
        if key not in self._cache:
            self._cache[key] = self._compare(job)
        return self._cache[key]

    def predict(self, jobs: Sequence[Job]) -> List[Forecast]:
        """One forecast for each of all the jobs that are alive."""
        if len(self._cache) > 500 + 2 * len(jobs):
            self._cache.clear()
        forecasts = [self._forecast(job) for job in jobs]
        # The first jobs of a folder to finish are its small ones. While more have outlived them
        # than have finished, those elders are the better guide for the young.
        pioneers: Dict[str, List[Tuple[Job, Forecast]]] = {}
        for job, forecast in zip(jobs, forecasts):
            if not forecast.support and job.started:
                pioneers.setdefault(job.families[0], []).append((job, forecast))
        guides = {}
        for family, found in pioneers.items():
            half_s = max(job.age_s for job, _ in found) / 2
            elders = sorted((p for p in found if p[0].age_s >= half_s), key=lambda p: p[1].peak)
            guides[family] = (len(elders), *elders[len(elders) // 2])
        for index, job in enumerate(jobs):
            if job.families[0] in guides:
                count, elder, guide = guides[job.families[0]]
                own = forecasts[index]
                is_behind = job.age_s < elder.age_s and job.peak <= elder.peak
                is_better = count > own.support and (guide.peak > own.peak or not own.is_founded)
                if is_behind and is_better and _keeps_up(job, elder):
                    forecasts[index] = guide
        return forecasts
