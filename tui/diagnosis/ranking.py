"""Orders the rules that matched, and drops those that only follow from another cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from tui.diagnosis.rules import RANK, Rule


@dataclass
class RuleHit:
    """The first line that a rule matched, and how many lines it has matched."""

    rule: Rule
    line: int
    offset: int
    text: str
    # Bare carriage returns before it, which number the lines of a log that has no newlines.
    returns: int = 0
    count: int = 1


def root_causes(hits: Iterable[RuleHit]) -> list[tuple[RuleHit, int]]:
    """One hit for each cause that no other cause explains, with that cause's count."""
    ranked = sorted(hits, key=lambda hit: (RANK[hit.rule.strength], hit.offset))
    kept = list(ranked)
    # The weakest go first, so that when two causes explain each other, the stronger stays.
    for hit in reversed(ranked):
        if _is_consequence(hit, kept):
            kept.remove(hit)
    best: dict[str, RuleHit] = {}
    for hit in kept:
        best.setdefault(hit.rule.cause, hit)
    return [
        (hit, max(other.count for other in kept if other.rule.cause == cause))
        for cause, hit in best.items()
    ]


def _is_consequence(hit: RuleHit, kept: list[RuleHit]) -> bool:
    if RANK[hit.rule.strength] >= RANK["symptom"] and hit is not kept[0]:
        return True
    others = {other.rule.cause for other in kept} - {hit.rule.cause}
    return not others.isdisjoint(hit.rule.folds_under)
