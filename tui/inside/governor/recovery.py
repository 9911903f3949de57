"""Whether a step that lost jobs for memory is run again."""

from typing import Dict, NamedTuple, Sequence

from ..text import format_size, plural

MOST_REPEATS = 20
# Repeats in a row in which no job finished.
_MAX_STUCK_REPEATS = 3
# Repeats at full width. After these, fewer jobs are started, since even held ones take memory.
_WIDE_REPEATS = 2


class Loss(NamedTuple):
    name: str
    peak: int
    by_kernel: bool
    # Whether the build's other jobs held too little memory to matter.
    alone: bool
    # The memory that the build could have at that moment, and the most during the step.
    available_bytes: int
    max_available_bytes: int
    # Whether other builds' jobs held much of the memory. A later try may then succeed.
    shared: bool = False


class RepeatDecision(NamedTuple):
    repeat: bool
    text: str
    # What should be free before the repeat, if other programs had taken the memory.
    needs: int = 0


class Recovery:
    def __init__(self, repeatable: bool) -> None:
        self._repeatable = repeatable
        self._repeats = 0
        self._stuck_repeats = 0
        self._finished = 0
        self._lost_alone: Dict[str, int] = {}

    def narrow(self, width: int) -> int:
        return max(1, width >> max(0, self._repeats - _WIDE_REPEATS))

    def _cannot_fit(self, loss: Loss) -> bool:
        """A job that failed because other programs took the memory gets more tries."""
        if not loss.alone:
            return False
        self._lost_alone[loss.name] = self._lost_alone.get(loss.name, 0) + 1
        had_it_all = loss.peak >= 0.75 * loss.max_available_bytes
        return had_it_all or self._lost_alone[loss.name] >= _MAX_STUCK_REPEATS

    def judge(self, losses: Sequence[Loss], finished: int) -> RepeatDecision:
        """`finished` counts the step's finished jobs over all its attempts."""
        largest_first = sorted(losses, key=lambda loss: -loss.peak)
        for loss in largest_first:
            if self._cannot_fit(loss):
                return RepeatDecision(
                    False,
                    f"{loss.name} does not fit in memory even alone: it needed more than "
                    f"{format_size(loss.peak)}, and the build could have "
                    f"{format_size(loss.available_bytes)}.",
                )
        worst = largest_first[0]
        others = f" and {plural(len(losses) - 1, 'other job')}" if losses[1:] else ""
        ender = "The kernel killed" if worst.by_kernel else "Stoker ended"
        at = f" (at {format_size(worst.peak)})" if worst.peak else ""
        what = f"{ender} {worst.name}{at}{others} for lack of memory."
        if not self._repeatable:
            return RepeatDecision(False, f"{what} The command is not known to be safe to repeat: "
                           "`stoker run --repeat` allows that.")  # fmt: skip
        is_stuck = finished == self._finished and not worst.shared
        self._stuck_repeats = self._stuck_repeats + 1 if is_stuck else 0
        self._finished = finished
        if self._repeats >= MOST_REPEATS or self._stuck_repeats > _MAX_STUCK_REPEATS:
            return RepeatDecision(
                False, f"{what} Stoker gave up after {plural(self._repeats, 'repeat')}."
            )
        self._repeats += 1
        return RepeatDecision(
            True,
            f"{what} Running the step again, keeping finished work "
            f"(repeat {self._repeats} of at most {MOST_REPEATS}).",
            worst.peak if worst.alone or worst.shared else 0,
        )
