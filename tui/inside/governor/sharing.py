"""This run's fair share of memory that other runs of Stoker use too. Sizes are in bytes.

Each run publishes a claim. Other users' claims are not trusted: together they can take from a run
only what lies beyond its fair share.
"""

import math
from typing import Dict, List, NamedTuple, Sequence

# After running nothing for this long, a run stops waiting for another's job, which may be stuck.
LONGEST_WAIT_S = 300.0
# A run keeps its full share for this long after a job waited, since claims are always a little old.
LULL_S = 5.0
# A job that waits to start holds a few MiB. That matters with less room than this for each.
_AMPLE_BYTES_PER_JOB = 256 << 20


class Claim(NamedTuple):
    # The ids of the limits that the run is under, the tightest first. Its own alone are negative.
    limits: Sequence[int] = ()
    memory_bytes: int = 0
    # What it will have if its running jobs all peak together.
    wanted_bytes: int = 0
    # Whether it would take more than that, since a job has just waited for memory.
    waits: bool = False
    # What its largest started job has, and may still take.
    largest_bytes: int = 0
    need_bytes: int = 0


class Peer(NamedTuple):
    claim: Claim
    # Empty for this run's own user.
    user: str = ""
    # Whether it goes first when the two's largest jobs are about equal.
    wins_ties: bool = False


class Share(NamedTuple):
    """What the other runs leave to this one."""

    # What its jobs may plan to grow by.
    room: float = math.inf
    # What to leave free, so that their largest jobs can finish one after another.
    reserved: float = 0
    # Whether its own largest job runs even so.
    leads: bool = True


def equal_share(total: float, wanted_by_others: Sequence[float]) -> float:
    """Max-min fairness: what the others do not want of an equal share is divided again."""
    count = len(wanted_by_others) + 1
    for wanted in sorted(wanted_by_others):
        if wanted * count >= total:
            break
        total, count = total - wanted, count - 1
    return total / count


def _fair_share(pool: float, limit: int, peers: Sequence[Peer]) -> float:
    """Between users first, so that starting more builds gains a user nothing."""
    by_user: Dict[str, List[float]] = {}
    for claim, user, _ in peers:
        # A run that waits under a tighter limit of its own cannot use more of this one.
        wants_all = claim.waits and claim.limits[0] == limit
        wanted = math.inf if wants_all else max(claim.wanted_bytes, claim.memory_bytes)
        by_user.setdefault(user, []).append(wanted)
    own = by_user.pop("", [])
    return equal_share(equal_share(pool, [sum(wanted) for wanted in by_user.values()]), own)


def shared_width(usual: int, room: float) -> int:
    """The build tool's width beside other runs. In little memory, no jobs start only to wait."""
    return -(-usual // 2) if room < usual * _AMPLE_BYTES_PER_JOB else usual


class Sharing:
    def __init__(self) -> None:
        self.peers: Sequence[Peer] = ()
        self.limits: Sequence[int] = ()
        self.claim = Claim()
        self._ran_at = math.inf
        self._impatient_until = self._waited_at = -math.inf

    def share(self, now: float, room: float, used: int, largest: int) -> Share:
        """`largest` is the memory of this run's largest started job."""
        tightest = self.limits[0] if self.limits and room < math.inf else -1
        peers = [peer for peer in self.peers if tightest in peer.claim.limits]
        if tightest < 0 or not peers:
            return Share()
        others_bytes = sum([peer.claim.memory_bytes for peer in peers])
        pool = max(1, room + used + others_bytes)
        fair = _fair_share(pool, tightest, peers)
        most_yielded = max(0, room - (fair - used)) if used < fair else math.inf

        def needed_by(of: Sequence[Peer]) -> float:
            needs = [min(c.need_bytes, most_yielded if user else math.inf) for c, user, _ in of]
            return max(needs, default=0)

        # The largest job goes first, so one always runs. Sizes are compared only by their powers of
        # two, so that the runs agree although their claims are a little old.
        own = (largest.bit_length(), False)
        ahead = [p for p in peers if (p.claim.largest_bytes.bit_length(), p.wins_ties) > own]
        leads = not needed_by(ahead) or now < self._impatient_until
        return Share(fair - used, needed_by(peers), leads)

    def rest(self, used: int) -> None:
        """Claim only what the run has, since it is paused or between two attempts."""
        self.claim = Claim(self.limits, used)

    def note(self, now: float, claim: Claim, runs_any: bool) -> None:
        self._waited_at = now if claim.waits else self._waited_at
        self.claim = claim._replace(limits=self.limits, waits=now - self._waited_at < LULL_S)
        if runs_any or not claim.waits or self._ran_at > now:
            self._ran_at = now
        elif now - self._ran_at > LONGEST_WAIT_S:
            self._impatient_until = now + LONGEST_WAIT_S
