"""What a run tells the others of the memory that it is about to take. Sizes are in bytes."""

from typing import Any, Dict, List, NamedTuple, Sequence

from .curves import Sample
from .policy import Demand

# Started jobs are listed in groups of at most this share of them all, so that a claim stays short.
_GROUP_SHARE = 1 / 12
# This many waiting jobs are listed, which is about as many as start between two claims.
_LISTED_NEW = 4
MOST_JOBS = 2 * round(1 / _GROUP_SHARE) + _LISTED_NEW
# The id of every job in a claim.
PEER_ID = 0


class Claim(NamedTuple):
    # The ids of the limits that the run is under, the tightest first. Its own alone are negative.
    limits: Sequence[int] = ()
    memory_bytes: int = 0
    # What it will have if its running jobs all peak together.
    wanted_bytes: int = 0
    # Whether it would take more than that, since a job has just waited for memory.
    waits: bool = False
    # Its started jobs, and then the next few. They have no names.
    jobs: Sequence[Demand] = ()
    # When it last started a job, by the machine's monotonic clock.
    last_start_s: float = 0


class Peer(NamedTuple):
    claim: Claim
    # Empty for this run's own user.
    user: str = ""
    # Whether it goes before this run when their jobs are about equal.
    wins_ties: bool = False


def peak_of(job: Demand) -> float:
    return job.memory + job.need


def listed(started: Sequence[Demand], waiting: Sequence[Demand]) -> List[Demand]:
    """The jobs for a claim. Both lists are in the order of the queue."""
    most = _GROUP_SHARE * sum(map(peak_of, started))
    groups: List[List[Demand]] = []
    size = 0.0
    for job in started:
        size += peak_of(job)
        if size > most or not groups:
            groups.append([])
            size = peak_of(job)
        groups[-1].append(job)
    return [_as_one(group) for group in groups + [[job] for job in waiting[:_LISTED_NEW]]]


def _as_one(group: Sequence[Demand]) -> Demand:
    """A group is told of as its largest job, scaled up to the size of them all."""
    largest = max(group, key=peak_of)
    scale = sum(map(peak_of, group)) / (peak_of(largest) or 1)
    return largest._replace(
        id=PEER_ID,
        memory=int(largest.memory * scale),
        expected=largest.expected._replace(peak=max(1, int(largest.expected.peak * scale))),
        near_need=sum([job.near_need for job in group]),
        rank=group[0].rank,
        is_peer=True,
    )


def encode(claim: Claim) -> Dict[str, Any]:
    """As `tui.model.governor.MemoryClaim` reads it."""
    return dict(claim._asdict(), jobs=[_encode_job(job) for job in claim.jobs])


def _encode_job(job: Demand) -> List[Any]:
    peak, duration_s, profile = job.expected
    sizes = [int(size) for size in (job.memory, job.need, job.near_need, peak)]
    times_s = [round(max(duration_s, 0.001), 3), round(job.age_s, 3)]
    return [*sizes, *times_s, job.rank, profile.hex(), job.started, job.overdue, job.may_end]


def decode(fields: Dict[str, Any]) -> Claim:
    return Claim(**fields)._replace(jobs=[_decode_job(job) for job in fields["jobs"]])


def _decode_job(fields: Sequence[Any]) -> Demand:
    memory, need, near_need, peak, duration_s, age_s, rank, profile = fields[:8]
    started, overdue, may_end = fields[8:]
    expected = Sample(peak, duration_s, bytes.fromhex(profile))
    return Demand(
        PEER_ID, memory, expected, age_s, need, near_need, started, rank, overdue, may_end, True
    )
