"""Predicts a job from its own record, else from the most similar jobs, else from its growth."""

import math
from typing import List, NamedTuple, Sequence, Tuple

from .curves import Sample, sample_of
from .job import TrackedJob
from .records import Record, Records

# Two runs of one compile differ by less than this factor, in size and in age at that size.
DRIFT_RATIO = 1.1
# A job that is this many times as large as another's peak is not of its sort.
OUTGROWN_RATIO = 1.25
# A forecast is the weighted mean of this many records, since one alone is often far off.
NEAREST = 3
# The distance between two jobs of one age is this many times the logarithm of their sizes' ratio.
SIZE_WEIGHT = 6
# Below this share of its peak, a job's size says little about what it will become.
NOISE_SHARE = 0.12
# A job may outlast the records that it follows, and keep its memory until this many times its age.
OUTLAST_RATIO = 2.5
# A job that resembles none is expected to keep growing for this share of its age, and this long.
GROWTH_SHARE_OF_AGE = 0.6
GROWTH_S = 0.6
# But one that has fallen below this share of its peak is in a late phase, and near its end.
FALLEN_SHARE = 0.5
_PARTS = 24


class Forecast(NamedTuple):
    expected: Sample
    # The peak that is known to lie ahead. A mean of curves is flatter than any of them.
    peak: float
    # The time that it should take. It allows for what is known of its source and flags.
    duration_s: float
    # Whether it follows its own record.
    is_own: bool = False


def predict(records: Records, job: TrackedJob, prior_peak: float) -> Forecast:
    """`prior_peak` is what a job is taken to need before anything is known."""
    own = records.own(job.name)
    if own and job.peak <= own.peak * DRIFT_RATIO:
        return Forecast(own, own.peak, own.duration_s, is_own=True)
    nearest = _nearest(records, job)
    if not nearest:
        guess = _extrapolate(job) if job.started else sample_of([prior_peak], GROWTH_S)
        if job.started:
            records.add_running(job, guess)
        duration_s = job.logged_s or guess.duration_s * (job.effort or 1)
        return Forecast(guess, job.peak, duration_s)
    records.drop_running(job.id)
    peak = duration_s = 0.0
    for weight, record in nearest:
        peak += weight * max(job.peak, record.running_peak or record.sample.peak)
        effort_ratio = job.effort / record.effort if job.effort and record.effort else 1
        duration_s += weight * record.sample.duration_s * effort_ratio
    return Forecast(_mean(nearest, job), peak, job.logged_s or duration_s)


def _nearest(records: Records, job: TrackedJob) -> List[Tuple[float, Record]]:
    """The records that the job may still follow, the best first, with weights that add up to 1."""
    found, age_s = [], job.progress_s
    for distance, record in records.around(job) + (records.of_each_size() if job.started else []):
        sample = record.sample
        # A record tells something only of jobs that have not passed it.
        if record.running_peak:
            most_bytes, most_s = record.running_peak * DRIFT_RATIO, record.running_s * DRIFT_RATIO
        else:
            most_bytes, most_s = sample.peak * OUTGROWN_RATIO, sample.duration_s
        if not job.started:
            found.append((distance, record))
        elif job.peak <= most_bytes and age_s <= most_s:
            noise = NOISE_SHARE * sample.peak
            ratio = (job.peak + noise) / (sample.peak_until(age_s) + noise)
            found.append((distance + SIZE_WEIGHT * abs(math.log(ratio)), record))
    found = sorted(found, key=lambda pair: pair[0])[:NEAREST]
    total = sum([math.exp(-distance) for distance, _ in found])
    return [(math.exp(-distance) / total, record) for distance, record in found]


def _ages_s(life_s: float) -> List[float]:
    """The middle of each part of a forecast's curve."""
    return [life_s * (part + 0.5) / _PARTS for part in range(_PARTS)]


def _mean(nearest: Sequence[Tuple[float, Record]], job: TrackedJob) -> Sample:
    outlasts_s = job.progress_s * OUTLAST_RATIO
    life_s = max(outlasts_s, *[record.sample.duration_s for _, record in nearest])
    ages = _ages_s(life_s)
    sizes = [0.0] * _PARTS
    for weight, record in nearest:
        sample = record.sample
        theirs = sample.sizes_at([at for at in ages if at < sample.duration_s])
        theirs += [job.memory if at < outlasts_s else 0 for at in ages[len(theirs) :]]
        sizes = [size + weight * their for size, their in zip(sizes, theirs)]
    return sample_of(sizes, life_s)


def _extrapolate(job: TrackedJob) -> Sample:
    age_s, past, rate = job.progress_s, job.trace.sizes, job.bytes_per_s
    has_fallen = job.memory < FALLEN_SHARE * job.peak
    life_s = age_s + (0 if has_fallen else GROWTH_SHARE_OF_AGE * age_s) + GROWTH_S
    ages = _ages_s(life_s)
    sizes = [float(past[int(at / age_s * len(past))]) for at in ages if at < age_s]
    return sample_of(
        sizes + [job.memory + rate * (at - age_s) for at in ages[len(sizes) :]], life_s
    )
