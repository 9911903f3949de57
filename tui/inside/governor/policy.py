"""Decides which jobs run, which are held and which are evicted: a pure function of a snapshot.

docs/governor.md explains the rules, and what each one gains. Sizes are in bytes.
"""

import math
from operator import sub
from typing import FrozenSet, List, NamedTuple, Optional, Sequence, Tuple

from .curves import Sample

# For errors in the forecasts, a new job leaves room for its own peak again, or for this share
# of the budget if that is less.
START_MARGIN_SHARE = 0.08
# Jobs for this share of the slots stand by, which is more than end between two decisions.
STANDBY_SHARE = 0.125
# Evictions that free less than this share of a shortfall would fail the build and help no one.
LEAST_EVICTION_SHARE = 0.1
# Starting a job again costs this much, besides the work that it had done.
RESTART_S = 0.1


class Demand(NamedTuple):
    """One job, and what is expected of it if it runs from now on."""

    id: int
    memory: int
    expected: Sample
    age_s: float = 0
    # What it may grow by: until it ends, and until the next decision.
    need: float = 0
    near_need: float = 0
    started: bool = False
    # Lower goes first, among the started jobs and among the others. It is negative for the largest
    # started job, if that has no record.
    rank: float = 0
    # It has waited so long that no other job may pass it.
    overdue: bool = False
    may_end: bool = True
    # Another run's job takes its turn for memory, but no slot.
    is_peer: bool = False


class PolicyInput(NamedTuple):
    jobs: Sequence[Demand]
    limit: int
    # What the jobs may grow by, together.
    room: float
    # The future times at which memory is checked. With none, only the job limit applies.
    moments_s: Sequence[float] = ()
    # What must be freed at once.
    shortfall: int = 0
    draining: bool = False
    # False if the last job could harm the machine. Under a cgroup's limit it may still fit.
    spare_last: bool = True


class Decision(NamedTuple):
    """Every job that is not in `run` or `evict` is held."""

    run: FrozenSet[int]
    evict: Tuple[int, ...] = ()
    # The first job that could have a slot, and waits for memory.
    first_in_line: Optional[int] = None
    # Jobs that lack only a slot. One may run for each job that ends before the next decision.
    standby: Tuple[int, ...] = ()


def rank_by_return(need: float, memory: int) -> float:
    """Of started jobs, the one that returns the most for what it still needs goes first."""
    return max(0, need) / (memory or 1)


def decide(snapshot: PolicyInput) -> Decision:
    if snapshot.shortfall and snapshot.jobs:
        return _evict(snapshot)
    queue = [job for job in snapshot.jobs if job.started or not snapshot.draining]
    queue.sort(key=lambda job: (not job.started, job.rank))
    if snapshot.moments_s and queue:
        return _admit(snapshot, queue)
    return Decision(frozenset([job.id for job in queue[: snapshot.limit]]))


def _admit(snapshot: PolicyInput, queue: List[Demand]) -> Decision:
    room, limit, moments_s, leader = snapshot.room, snapshot.limit, snapshot.moments_s, queue[0]
    # Free memory at each moment, if the chosen jobs run and the others stay as they are.
    free = [room] * len(moments_s)
    most_margin = START_MARGIN_SHARE * (room + sum([job.memory for job in snapshot.jobs]))
    # The banker's algorithm: a job may take only what lets those before it finish, one by one.
    spare, room_in_turn = room - leader.need, room
    run: List[int] = []
    most = limit + math.ceil(STANDBY_SHARE * limit)
    first_in_line, is_reserved, is_closed = None, False, False
    for job in queue:
        growth = job.expected.growth(job.age_s, job.memory, moments_s)
        # One job always runs, here or in another build, or nothing would ever change.
        if job is leader:
            fits = True
        else:
            margin = 0 if job.started else min(job.memory + job.need, most_margin)
            lefts = [left - more for left, more in zip(free, growth) if more > 0]
            fits = not is_closed and job.near_need <= spare and min(lefts, default=margin) >= margin
        if fits:
            run += [] if job.is_peer else [job.id]
            free = list(map(sub, free, growth))
            spare -= 0 if job is leader else job.near_need
        elif len(run) >= limit:
            break
        elif not is_reserved:
            # Backfill: later jobs must leave room for those that are held, and the first new one.
            free = [left - more if more > 0 else left for left, more in zip(free, growth)]
            is_reserved = not job.started
        if first_in_line is None and not (fits or job.is_peer):
            first_in_line = job.id
        if job.started:
            spare, room_in_turn = min(spare, room_in_turn - job.need), room_in_turn + job.memory
        is_closed |= job.overdue and not fits
        if len(run) == most or (is_closed and first_in_line is not None):
            break
    return Decision(frozenset(run[:limit]), (), first_in_line, tuple(run[limit:]))


def _evict(snapshot: PolicyInput) -> Decision:
    """Cover the shortfall with the least work lost. Only the job with the most to lose runs."""
    *rest, last = sorted(snapshot.jobs, key=lambda job: job.memory * (job.age_s + RESTART_S))
    candidates = [job for job in rest if job.memory and job.may_end]
    victims: List[Demand] = []
    shortfall = snapshot.shortfall
    if sum([job.memory for job in candidates]) < shortfall * LEAST_EVICTION_SHARE:
        if last.may_end and last.memory >= shortfall and not snapshot.spare_last:
            return Decision(frozenset(), (last.id,))
        candidates = []
    while shortfall > 0 and candidates:
        victim = min(candidates, key=lambda j: (j.age_s + RESTART_S) / min(j.memory, shortfall))
        candidates.remove(victim)
        victims.append(victim)
        shortfall -= victim.memory
    # A large victim may have made small ones needless.
    for victim in sorted(victims, key=lambda job: -job.age_s):
        if shortfall + victim.memory <= 0:
            victims.remove(victim)
            shortfall += victim.memory
    may_run = last.started or not snapshot.draining
    return Decision(frozenset([last.id] if may_run else []), tuple(job.id for job in victims))
