"""Decides for this run's jobs beside those of other runs under its limit. Sizes are in bytes.

Each run puts its own jobs and those in the others' claims into one queue, in the same order, and
acts on its own. Other users' claims are not trusted: together they can take from a run only what
lies beyond its fair share.
"""

import math
from collections import Counter
from typing import List, NamedTuple, Optional, Sequence, Tuple

from . import claims, policy
from .claims import PEER_ID, Claim, Peer, peak_of
from .curves import Sample
from .fair_share import fair_share
from .policy import Decision, Demand, PolicyInput

# After running nothing for this long, a run stops waiting for another's job, which may be stuck.
LONGEST_WAIT_S = 300.0
# A run keeps its full share for this long after a job waited, since claims are always a little old.
LULL_S = 5.0
# How long another run has to end a job when memory runs out. Its claim is about that old.
EVICTION_WAIT_S = 0.4
# A run knows the others' jobs only as they were, so it leaves this share of the largest one's peak
# free. The second is for a job without a record, since each run has seen only its own jobs finish.
_MARGIN_SHARE = 0.15
_MARGIN_SHARE_IF_UNKNOWN = 0.4
# Of all the memory.
_MOST_MARGIN_SHARE = 0.12
# A run's jobs rank this much better for each run that it wins ties against. Of two equal jobs, each
# would otherwise seem the larger to its own run, whose figure is the newer.
_TIE_SHARE = 0.15
# A job that waits to start holds a few MiB. That matters with less room than this for each.
_AMPLE_BYTES_PER_JOB = 256 << 20
# The first job in a queue runs whether or not it fits. This one takes that place, and nothing else.
_EMPTY_LEADER = Demand(PEER_ID, 0, Sample(1, 1, b"\0"), started=True, rank=-math.inf, is_peer=True)


class _Shortage(NamedTuple):
    began_at: float
    # With this much room, another run has ended a job.
    relieved_room: float


def shared_width(usual: int, room: float, limit: int, peers: Sequence[Peer]) -> int:
    """The build tool's width. Under a small limit that is shared, fewer jobs start only to wait."""
    users = [user for claim, user, _ in peers if limit in claim.limits or not claim.limits]
    # Another user counts once, so that no number of runs can make this one serial.
    others = users.count("") + len(set(users) - {""})
    if limit < 0 or not others:
        return usual
    return min(usual, max(math.ceil(usual / (others + 2)), int(room / _AMPLE_BYTES_PER_JOB)))


def _margin_for(job: Demand) -> float:
    share = _MARGIN_SHARE_IF_UNKNOWN if job.rank < 0 else _MARGIN_SHARE
    return share * peak_of(job) if job.started else 0


def _wanted(jobs: Sequence[Demand], decision: Decision) -> float:
    return sum([peak_of(job) if job.id in decision.run else job.memory for job in jobs])


class Sharing:
    def __init__(self) -> None:
        self.peers: Sequence[Peer] = ()
        self.limits: Sequence[int] = ()
        # Whether memory has run out, and another run's job is to be ended for it.
        self.awaits_eviction = False
        self._last: Optional[Tuple[PolicyInput, Decision]] = None
        self._resting = Claim()
        self._shortage: Optional[_Shortage] = None
        self._waits = False
        self._last_start_at = 0.0
        self._ran_at = math.inf
        self._impatient_until = self._waited_at = -math.inf

    def _rivals(self) -> List[Peer]:
        """The runs under this one's tightest limit."""
        tightest = self.limits[0] if self.limits else -1
        return [peer for peer in self.peers if tightest >= 0 and tightest in peer.claim.limits]

    def peer_jobs(self) -> List[Demand]:
        return [job for peer in self._rivals() for job in peer.claim.jobs]

    def decide(self, snapshot: PolicyInput, now: float, has_evidence: bool) -> Decision:
        """`has_evidence` says whether any job has finished, in this build or an earlier one."""
        peers = self._rivals() if snapshot.moments_s and now >= self._impatient_until else []
        if self._shortage and snapshot.room >= self._shortage.relieved_room:
            self._shortage = None
        self.awaits_eviction, limit = False, snapshot.limit
        if not peers:
            decision = policy.decide(snapshot)
        elif snapshot.shortfall:
            decision = self._evict(snapshot, peers, now)
        else:
            used = sum([job.memory for job in snapshot.jobs])
            pool = max(1, snapshot.room + used + sum([p.claim.memory_bytes for p in peers]))
            share = fair_share(pool, self.limits[0], peers) / pool
            # Together the runs start no more jobs of unknown size than one would alone.
            limit = limit if has_evidence else max(1, math.ceil(share * limit))
            decision = self._admit(snapshot._replace(limit=limit), peers, share, pool)
        is_cut = limit < min(snapshot.limit, len(snapshot.jobs))
        self._note(snapshot, decision, now, waits=is_cut or decision.first_in_line is not None)
        return decision

    def _admit(
        self, snapshot: PolicyInput, peers: Sequence[Peer], share: float, pool: float
    ) -> Decision:
        own, queue = snapshot.jobs, self._queue(snapshot.jobs, peers)
        margin = min(max(map(_margin_for, queue)), _MOST_MARGIN_SHARE * pool)
        room = snapshot.room - margin
        fair_room = min(room, share * (pool - margin) - sum([job.memory for job in own]))
        # A run that has just begun wants its share, though it has no jobs to list yet.
        if any(peer.claim.waits and not peer.claim.jobs for peer in peers):
            room = fair_room
        decisions = [policy.decide(snapshot._replace(jobs=queue, room=room))]
        if fair_room > 0 and any(peer.user for peer in peers):
            within_share = snapshot._replace(jobs=[_EMPTY_LEADER, *own], room=fair_room)
            decisions.append(policy.decide(within_share))
        return max(decisions, key=lambda decision: _wanted(own, decision))

    def _evict(self, snapshot: PolicyInput, peers: Sequence[Peer], now: float) -> Decision:
        """The least work is lost, whichever run's it is. But no run relies on another for long."""
        decision = policy.decide(snapshot._replace(jobs=self._queue(snapshot.jobs, peers)))
        run = decision.run - {PEER_ID}
        own = tuple(victim for victim in decision.evict if victim != PEER_ID)
        if own == decision.evict:
            return Decision(run, own)
        self._shortage = self._shortage or _Shortage(now, snapshot.room + snapshot.shortfall / 2)
        self.awaits_eviction = now - self._shortage.began_at < EVICTION_WAIT_S
        if self.awaits_eviction:
            return Decision(frozenset(), own)
        # Still only one job of all the runs goes on.
        own = policy.decide(snapshot).evict
        return Decision(run.difference(own), own)

    def _ranked(self, jobs: Sequence[Demand]) -> Tuple[List[Demand], List[Demand]]:
        """This run's started and waiting jobs in their order, with ranks that compare between runs.

        A waiting job's rank is what its run takes before it, so the run with the least goes next.
        """
        favour = 1 + _TIE_SHARE * sum([not peer.wins_ties for peer in self._rivals()])
        started, waiting, taken = [], [], 0.0
        for job in sorted(jobs, key=lambda job: (not job.started, job.rank)):
            if job.started:
                rank = job.rank * favour if job.rank < 0 else job.rank / favour
                started.append(job._replace(rank=rank))
            else:
                waiting.append(job._replace(rank=taken))
            taken += peak_of(job)
        return started, waiting

    def _queue(self, own: Sequence[Demand], peers: Sequence[Peer]) -> List[Demand]:
        started, waiting = self._ranked(own)
        this = Peer(Claim(self.limits, jobs=started + waiting, last_start_s=self._last_start_at))
        # Between equal ranks, the run that has gone longest without a start goes first.
        runs = [*[p for p in peers if p.wins_ties], this, *[p for p in peers if not p.wins_ties]]
        runs.sort(key=lambda run: run.claim.last_start_s)
        runs_of = Counter([run.user for run in runs])
        queue = [
            job if job.started else job._replace(rank=job.rank * runs_of[user])
            for claim, user, _ in runs
            for job in claim.jobs
            # A job that waits under a tighter limit of its own cannot start for room in this one.
            if job.started or claim.limits[0] == self.limits[0]
        ]
        # Each run puts its largest job first, but only the largest of them all stays there.
        leader = min(queue, key=lambda job: job.rank)
        return [j if j.rank >= 0 or j is leader else _in_turn(j) for j in queue]

    def _note(self, snapshot: PolicyInput, decision: Decision, now: float, waits: bool) -> None:
        self._last = snapshot, decision
        self._waited_at = now if waits else self._waited_at
        self._waits = now - self._waited_at < LULL_S
        if any(not job.started and job.id in decision.run for job in snapshot.jobs):
            self._last_start_at = now
        if decision.run or not waits or self._ran_at > now:
            self._ran_at = now
        elif now - self._ran_at > LONGEST_WAIT_S:
            self._impatient_until = now + LONGEST_WAIT_S

    def rest(self, used: int) -> None:
        """Claim only what the run has, since it is paused or between two attempts."""
        self._last, self._resting = None, Claim(self.limits, used)

    def claim(self) -> Claim:
        """What the last decision means for the other runs."""
        if self._last is None:
            return self._resting
        snapshot, decision = self._last
        jobs = [_in_turn(j) if j.id in decision.run and not j.started else j for j in snapshot.jobs]
        started, waiting = self._ranked(jobs if self.peers else ())
        free_slots = 0 if snapshot.draining else max(0, snapshot.limit - len(started))
        return Claim(
            self.limits,
            sum([job.memory for job in jobs]),
            int(_wanted(jobs, decision)),
            self._waits and bool(jobs),
            claims.listed(started, waiting[:free_slots]),
            self._last_start_at,
        )


def _in_turn(job: Demand) -> Demand:
    """The job as one of the started ones, with no special place among them."""
    return job._replace(started=True, rank=policy.rank_by_return(job.need, job.memory))
