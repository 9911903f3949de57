"""What jobs took, in earlier builds and in this one. Its size is bounded. Sizes are in bytes."""

import math
from bisect import bisect_left, insort
from collections import OrderedDict
from typing import Container, Dict, Iterable, List, NamedTuple, Optional, Tuple

from .curves import Sample
from .job import TrackedJob, kind_and_folder

MOST_TARGETS = 50000
# Similar names are similar jobs. This many on each side of a job's own are compared with it.
NEIGHBOURS = 4
# A record's weight in a forecast falls by a factor of e with each unit of distance. These are added
# for each name in between, for another kind or folder, and for a record chosen only for its size.
NAME_DISTANCE = 0.125
FAMILY_DISTANCE = 4
SIZE_CLASS_DISTANCE = 5

# A target's name, peak, seconds and profile, as history keeps them.
TargetRecord = Tuple[str, int, float, str]
# Kind, folder, name, and the id of a job that still runs.
_Key = Tuple[str, str, str, int]


class Record(NamedTuple):
    sample: Sample
    effort: float = 0
    # For a job that still runs, its peak and progress so far. The sample is then its forecast.
    running_peak: int = 0
    running_s: float = 0
    is_earlier: bool = False


def to_record(name: str, sample: Sample) -> TargetRecord:
    return name, sample.peak, round(sample.duration_s, 3), sample.profile.hex()


def short_name(name: str) -> str:
    """A target's last folder and base name, which stay the same in another build folder."""
    return "/".join(name.split("/")[-2:])


def _key(name: str, kind: str, folder: str, running_id: int = 0) -> _Key:
    # The folder is reversed, so that it sorts beside the same folder of another build tree.
    return kind, folder[::-1], name, running_id


class _Correction:
    """How this build differs from the last: a ratio of sums, in which large jobs count most."""

    def __init__(self, prior: float = 1) -> None:
        self.ratio, self._actual, self._expected = 1.0, prior, prior

    def add(self, actual: float, expected: float) -> None:
        self._actual, self._expected = self._actual + actual, self._expected + expected
        self.ratio = self._actual / self._expected


class Records:
    def __init__(self) -> None:
        self.largest_peak = 0
        # How many records have come from this build.
        self.count = 0
        self._records: "OrderedDict[_Key, Record]" = OrderedDict()
        self._keys: List[_Key] = []
        self._by_name: Dict[str, _Key] = {}
        self._by_size: Dict[int, Record] = {}
        self._running: Dict[int, _Key] = {}
        self._peaks, self._times = _Correction(), _Correction()

    def load_history(self, history: Iterable[TargetRecord]) -> None:
        longest_s = 0.0
        for name, peak, duration_s, profile in history:
            sample = Sample(peak, max(duration_s, 0.001), bytes.fromhex(profile))
            self._add(_key(name, *kind_and_folder(name)), Record(sample, is_earlier=True))
            longest_s = max(longest_s, sample.duration_s)
        if longest_s:
            # As if its largest job had been confirmed, so that a few small ones change little.
            self._peaks, self._times = _Correction(self.largest_peak), _Correction(longest_s)

    def _find(self, name: str) -> Optional[Record]:
        key = self._by_name.get(name) or self._by_name.get(short_name(name))
        # In this build, another target with the same short name is another target.
        is_own = key and (key[2] == name or self._records[key].is_earlier)
        return self._records[key] if key and is_own else None

    def _corrected(self, record: Record) -> Record:
        if not record.is_earlier:
            return record
        peak, duration_s, profile = record.sample
        peak, duration_s = math.ceil(peak * self._peaks.ratio), duration_s * self._times.ratio
        return Record(Sample(peak, duration_s, profile), is_earlier=True)

    def recorded(self, name: str) -> Optional[Sample]:
        """The target's last run, as it was."""
        record = self._find(name)
        return record.sample if record else None

    def own(self, name: str) -> Optional[Sample]:
        """The target's last run, corrected by how this build has differed from the last."""
        record = self._find(name)
        return self._corrected(record).sample if record else None

    def around(self, job: TrackedJob) -> List[Tuple[float, Record]]:
        """The records with the nearest names, with their distances."""
        key = _key(job.name, job.kind, job.folder)
        place = bisect_left(self._keys, key)
        found = []
        for index in range(max(0, place - NEIGHBOURS), min(len(self._keys), place + NEIGHBOURS)):
            other = self._keys[index]
            differences = (other[0] != key[0]) + (other[1] != key[1])
            distance = FAMILY_DISTANCE * differences + NAME_DISTANCE * abs(index - place + 0.5)
            if other != key and other[3] != job.id:
                found.append((distance, self._corrected(self._records[other])))
        return found

    def of_each_size(self) -> List[Tuple[float, Record]]:
        return [(SIZE_CLASS_DISTANCE, self._corrected(r)) for r in self._by_size.values()]

    def learn(self, job: TrackedJob, sample: Sample, is_measured: bool = True) -> None:
        earlier = self._find(job.name)
        if is_measured and earlier and earlier.is_earlier:
            self._peaks.add(sample.peak, earlier.sample.peak)
            self._times.add(sample.duration_s, earlier.sample.duration_s)
        self.count += 1
        self._add(_key(job.name, job.kind, job.folder), Record(sample, job.effort))

    def add_running(self, job: TrackedJob, expected: Sample) -> None:
        """Small jobs finish first, so those that still run must count as evidence too."""
        self.count += 1
        self.drop_running(job.id)
        key = self._running[job.id] = _key(job.name, job.kind, job.folder, job.id)
        self._add(key, Record(expected, job.effort, max(1, job.peak), job.progress_s))

    def drop_running(self, job_id: int) -> None:
        if job_id in self._running:
            self._remove(self._running.pop(job_id))

    def keep_running(self, job_ids: Container[int]) -> None:
        for job_id in [job_id for job_id in self._running if job_id not in job_ids]:
            self.drop_running(job_id)

    def _add(self, key: _Key, record: Record) -> None:
        if self._records.pop(key, None) is None:
            insort(self._keys, key)
        self._records[key] = record
        if not record.running_peak:
            self._by_name[key[2]] = key
            if record.is_earlier:
                self._by_name.setdefault(short_name(key[2]), key)
            self._by_size[int(2 * math.log2(record.sample.peak))] = record
            self.largest_peak = max(self.largest_peak, record.sample.peak)
        if len(self._records) > MOST_TARGETS:
            self._remove(next(iter(self._records)))

    def _remove(self, key: _Key) -> None:
        if self._records.pop(key, None):
            del self._keys[bisect_left(self._keys, key)]
        for name in (key[2], short_name(key[2])):
            if self._by_name.get(name) == key:
                del self._by_name[name]
