"""Whether a step that lost jobs for memory is run again."""

from typing import Dict, NamedTuple, Sequence

from .wording import count, size

MOST_REPEATS = 20
_MOST_FRUITLESS_REPEATS = 3
# Repeats at full width. After these, fewer jobs are born, since even held ones take memory.
_WIDE_REPEATS = 2


class Loss(NamedTuple):
    name: str
    peak: int
    by_kernel: bool
    # Whether the build's other jobs held too little memory to matter.
    alone: bool
    # The most that it could have had at that moment, and at the step's best.
    could_have: int
    could_ever_have: int


class Verdict(NamedTuple):
    repeat: bool
    text: str
    # What should be free before the repeat, for a job that a neighbour squeezed out.
    needs: int = 0


class Recovery:
    def __init__(self, repeatable: bool) -> None:
        self._repeatable = repeatable
        self._repeats = 0
        self._fruitless = 0
        self._finished = 0
        self._lost_alone: Dict[str, int] = {}

    def narrow(self, width: int) -> int:
        return max(1, width >> max(0, self._repeats - _WIDE_REPEATS))

    def _cannot_fit(self, loss: Loss) -> bool:
        """One that was squeezed out by a neighbour gets more chances."""
        if not loss.alone:
            return False
        self._lost_alone[loss.name] = self._lost_alone.get(loss.name, 0) + 1
        had_it_all = loss.peak >= 0.75 * loss.could_ever_have
        return had_it_all or self._lost_alone[loss.name] >= _MOST_FRUITLESS_REPEATS

    def judge(self, losses: Sequence[Loss], finished: int) -> Verdict:
        """`finished` counts the step's finished jobs over all its attempts."""
        largest_first = sorted(losses, key=lambda loss: -loss.peak)
        for loss in largest_first:
            if self._cannot_fit(loss):
                return Verdict(
                    False,
                    f"{loss.name} does not fit in memory even alone: it needed more than "
                    f"{size(loss.peak)}, and the build could have {size(loss.could_have)}.",
                )
        worst = largest_first[0]
        others = f" and {count(len(losses) - 1, 'other job')}" if losses[1:] else ""
        ender = "The kernel killed" if worst.by_kernel else "Stoker ended"
        at = f" (at {size(worst.peak)})" if worst.peak else ""
        what = f"{ender} {worst.name}{at}{others} for lack of memory."
        if not self._repeatable:
            return Verdict(False, f"{what} The command is not known to be safe to repeat: "
                           "`stoker run --repeat` allows that.")  # fmt: skip
        self._fruitless = 0 if finished > self._finished else self._fruitless + 1
        self._finished = finished
        if self._repeats >= MOST_REPEATS or self._fruitless > _MOST_FRUITLESS_REPEATS:
            return Verdict(False, f"{what} Stoker gave up after {count(self._repeats, 'repeat')}.")
        self._repeats += 1
        return Verdict(
            True,
            f"{what} Running the step again, keeping finished work "
            f"(repeat {self._repeats} of at most {MOST_REPEATS}).",
            worst.peak if worst.alone else 0,
        )
