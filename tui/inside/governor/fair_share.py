"""A run's fair share of the memory under a limit that other runs use too. Sizes are in bytes."""

import math
from typing import Dict, List, Sequence

from .claims import Peer


def _equal_share(total: float, wanted_by_others: Sequence[float]) -> float:
    """Max-min fairness: what the others do not want of an equal share is divided again."""
    count = len(wanted_by_others) + 1
    for wanted in sorted(wanted_by_others):
        if wanted * count >= total:
            break
        total, count = total - wanted, count - 1
    return total / count


def fair_share(pool: float, limit: int, peers: Sequence[Peer]) -> float:
    """Between users first, so that starting more builds gains a user nothing."""
    by_user: Dict[str, List[float]] = {}
    for claim, user, _ in peers:
        # A run that waits under a tighter limit of its own cannot use more of this one.
        wants_all = claim.waits and claim.limits[0] == limit
        wanted = math.inf if wants_all else max(claim.wanted_bytes, claim.memory_bytes)
        by_user.setdefault(user, []).append(wanted)
    own = by_user.pop("", [])
    return _equal_share(_equal_share(pool, [sum(wanted) for wanted in by_user.values()]), own)
