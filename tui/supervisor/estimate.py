"""How long a step has to go."""

import bisect
from collections.abc import Iterable

from tui.runs import events

# Points of (progress, seconds of work), both rising, from (0, 0) to (1, the step's duration).
Curve = list[tuple[float, float]]

# With no earlier build, less than this tells too little.
_LEAST_PROGRESS = 0.03
_LEAST_SECONDS = 3.0
# Once this share of the last build is done, the present pace counts as much as that build's.
_PACE_WEIGHT = 0.05


def curves_of(recorded: Iterable[events.Event]) -> dict[str, Curve]:
    """The progress over time of each step that succeeded at its first try. Pauses do not count."""
    curves: dict[str, Curve] = {}
    tried: set[str] = set()
    title, curve, worked_s, last_s, paused = "", [(0.0, 0.0)], 0.0, 0.0, False
    for event in recorded:
        worked_s += 0 if paused else event.elapsed_s - last_s
        last_s = event.elapsed_s
        match event:
            case events.Controlled():
                paused = event.controls.mode != "run"
            case events.StepStarted():
                title, curve, worked_s = event.title, [(0.0, 0.0)], 0.0
            case events.Sampled(progress=float(progress)) if curve[-1][0] < progress < 1:
                curve.append((progress, worked_s))
            case events.StepFinished():
                if event.exit_code == 0 and title not in tried:
                    curves[title] = [*curve, (1.0, worked_s)]
                tried.add(title)
    return curves


def _seconds_at(curve: Curve, progress: float) -> float:
    index = min(bisect.bisect_right(curve, (progress, float("inf"))), len(curve) - 1)
    (from_progress, from_s), (to_progress, to_s) = curve[index - 1], curve[index]
    return from_s + (to_s - from_s) * (progress - from_progress) / (to_progress - from_progress)


def remaining_s(
    progress: float | None, worked_s: float, last: Curve | None, lead_in_s: float = 0
) -> float | None:
    """Follow the last build's shape, so that slow kernels near the end are foreseen.

    `lead_in_s` passed before any progress was shown: configuring says nothing of the pace.
    """
    if last is not None:
        total_s = last[-1][1]
        if progress is None:
            return total_s - worked_s if worked_s < total_s else None
        reached_s, prior_s = _seconds_at(last, progress), _PACE_WEIGHT * total_s
        if total_s > 0:
            return (total_s - reached_s) * (worked_s + prior_s) / (reached_s + prior_s)
    if progress is None or progress < _LEAST_PROGRESS or worked_s - lead_in_s < _LEAST_SECONDS:
        return None
    return (worked_s - lead_in_s) * (1 - progress) / progress
