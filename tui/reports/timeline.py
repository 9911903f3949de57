"""A run's events as charts of a fixed size, however long the run. Positions are in percent."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tui.base.text import format_duration, format_size
from tui.runs import events

COLUMNS = 300
_MOST_SPANS = 200
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)
_MEASURES = ("memory_bytes", "budget_bytes", "running", "limit")
_PAUSE_NAMES = {"pause": "paused", "drain": "draining"}
_DAY_S = 86400
_MOST_TIME_STEPS = 7

Column = events.Sampled | None


@dataclass
class Span:
    name: str
    start: float
    end: float = 100


@dataclass(frozen=True)
class Series:
    name: str
    # SVG path data in a box of 100 by 100. A series with no `area` is a line alone.
    line: str
    area: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    description: str
    series: list[Series]
    # (position from the bottom, label)
    ticks: list[tuple[float, str]]


@dataclass
class Timeline:
    stages: list[Span] = field(default_factory=list)
    pauses: list[Span] = field(default_factory=list)
    # (position, label)
    ticks: list[tuple[float, str]] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    # The tooltips that show a column's readings.
    tips: list[Span] = field(default_factory=list)


def _higher(first: Column, second: events.Sampled) -> events.Sampled:
    if first is None:
        return second
    highest = {name: max(getattr(first, name), getattr(second, name)) for name in _MEASURES}
    # Held jobs are drawn on top of running ones, so their sum must match a real sample.
    jobs = max(first.running + first.held, second.running + second.held)
    return events.Sampled(held=jobs - highest["running"], **highest)


def _start_span(spans: list[Span], position: float, name: str | None) -> None:
    """End the open span, and start one called `name`."""
    if spans and spans[-1].end == 100:
        spans[-1].end = position
    if name and len(spans) < _MOST_SPANS:
        spans.append(Span(name, position))


def build(recorded: Iterable[events.Event], elapsed_s: float) -> Timeline:
    """A column holds the highest readings of its time, so that no peak is averaged away."""
    timeline = Timeline()
    columns: list[Column] = [None] * COLUMNS
    latest: Column = None
    reached = 0

    def repeat_latest_until(column: int) -> None:
        nonlocal reached
        for skipped in range(reached + 1, column):
            columns[skipped] = latest
        reached = max(reached, column)

    for event in recorded:
        position = min(100.0, max(0.0, 100 * event.elapsed_s / (elapsed_s or 1)))
        column = min(COLUMNS - 1, int(position * COLUMNS / 100))
        match event:
            case events.Sampled():
                repeat_latest_until(column)
                columns[column], latest = _higher(columns[column], event), event
            case events.StepFinished() | events.RunStarted():
                repeat_latest_until(column)
                latest = None
            case events.StageStarted():
                _start_span(timeline.stages, position, event.stage)
            case events.Controlled():
                _start_span(timeline.pauses, position, _PAUSE_NAMES.get(event.controls.mode))
        if isinstance(event, events.RunStarted):
            _start_span(timeline.pauses, position, None)
    repeat_latest_until(COLUMNS)

    whole_days_s = _DAY_S * math.ceil(elapsed_s / _DAY_S / _MOST_TIME_STEPS)
    step_s = next((s for s in _TIME_STEPS_S if elapsed_s / s <= _MOST_TIME_STEPS), whole_days_s)
    timeline.ticks = [
        (100 * tick * step_s / (elapsed_s or 1), format_duration(tick * step_s))
        for tick in range(int(elapsed_s * 0.97 / step_s) + 1)
    ]
    if any(columns):
        timeline.charts = [_memory_chart(columns), _jobs_chart(columns)]
        timeline.tips = [
            Span(_tip(sample, elapsed_s * i / COLUMNS), 100 * i / COLUMNS, 100 * (i + 1) / COLUMNS)
            for i, sample in enumerate(columns)
            if sample
        ]
    return timeline


def _tip(sample: events.Sampled, at_s: float) -> str:
    jobs = f"{sample.running} running, {sample.held} held, limit {sample.limit}"
    return f"{format_duration(at_s)}: {format_size(sample.memory_bytes)}, {jobs}"


def _values(
    columns: Sequence[Column], measure: Callable[[events.Sampled], int]
) -> list[int | None]:
    return [measure(sample) if sample else None for sample in columns]


def _peak(*series: Sequence[int | None]) -> int:
    return max(value or 0 for values in series for value in values)


def _series(name: str, values: Sequence[int | None], top: float, filled: bool) -> Series:
    line, area = [], []
    stretch: list[str] = []
    for index, value in enumerate([*values, None]):
        x = f"{100 * index / COLUMNS:.2f}"
        if value is None:
            if stretch:
                line.append(f"M{''.join(stretch)}H{x}")
                area.append(f"{line[-1]}V100H{stretch[0].split()[0]}Z")
            stretch = []
        elif not stretch or value != values[index - 1]:
            y = f"{100 - 100 * value / top:.2f}"
            stretch.append(f"H{x}V{y}" if stretch else f"{x} {y}")
    return Series(name, "".join(line), "".join(area) if filled else "")


def _scale(peak: int, label: Callable[[float], str]) -> tuple[int, list[tuple[float, str]]]:
    """A top a little above `peak`, and at most six ticks on powers of two."""
    step = 2 ** math.ceil(math.log2(max(1, peak * 1.05 / 5)))
    count = max(1, math.ceil(peak * 1.05 / step))
    return step * count, [(100 * tick / count, label(tick * step)) for tick in range(count + 1)]


def _memory_chart(columns: Sequence[Column]) -> Chart:
    used = _values(columns, lambda sample: sample.memory_bytes)
    budget = [value or None for value in _values(columns, lambda sample: sample.budget_bytes)]
    description = f"Sampled peak {format_size(_peak(used))}"
    if _peak(budget):
        description += f", of a budget of up to {format_size(_peak(budget))}"
    # A budget far above the use is left out, since it would flatten the chart.
    if _peak(budget) > 4 * _peak(used):
        budget = [None]
    top, ticks = _scale(_peak(used, budget), format_size)
    series = [_series("used", used, top, filled=True), _series("budget", budget, top, filled=False)]
    return Chart("Memory", description, [one for one in series if one.line], ticks)


def _jobs_chart(columns: Sequence[Column]) -> Chart:
    running = _values(columns, lambda sample: sample.running)
    stacked = _values(columns, lambda sample: sample.running + sample.held)
    limit = [value or None for value in _values(columns, lambda sample: sample.limit)]
    top, ticks = _scale(_peak(stacked, limit), "{:.0f}".format)
    series = [
        *([_series("held", stacked, top, filled=True)] if stacked != running else []),
        _series("running", running, top, filled=True),
        _series("limit", limit, top, filled=False),
    ]
    description = f"Up to {_peak(running)} at once"
    return Chart("Jobs", description, [one for one in series if one.line], ticks)
