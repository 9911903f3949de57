"""The rows above the panes: which stage, how far, how long to go, and is it healthy."""

from collections.abc import Callable, Collection
from pathlib import Path

from tui.base.text import format_duration, format_size
from tui.console import charts
from tui.console.actions import hints
from tui.console.canvas import Canvas
from tui.console.health import Health, health
from tui.console.line import Line, elide, joined
from tui.console.look import mark, state_ink
from tui.console.scene import Scene
from tui.runs.state import RunState


class Header(Canvas):
    def __init__(self, rows: Callable[[int], list[Line]]) -> None:
        super().__init__("header")
        self._make_rows = rows

    def draw(self, width: int, height: int) -> list[Line]:
        title, *rest = (Line(" ").extend(row) for row in self._make_rows(width - 2))
        return [title.fit(width).tinted("band"), *rest]


def short_path(path: str) -> str:
    home = str(Path.home())
    return "~" + path[len(home) :] if f"{path}/".startswith(f"{home}/") else path


def title_row(subject: Line, right: Line, width: int) -> Line:
    return Line("STOKER", "accent bold").add("  ").extend(subject).beside(right, width)


def subject(recipe: str, runtime: str, source: str, width: int) -> Line:
    path = Line(elide(short_path(source), max(16, width // 3)), "muted")
    return joined([Line(Path(recipe).name, "bold"), runtime, path])


def health_row(verdict: Health, offered: Collection[str], width: int) -> Line:
    ink = "" if verdict.level in ("ok", "pending", "running") else state_ink(verdict.level)
    keys = hints(*(name for name in verdict.actions if name in offered))
    text = mark(verdict.level).add(verdict.text, ink).crop(width - keys.width - 3)
    return text.add("   ").extend(keys)


def run_rows(scene: Scene, offered: Collection[str], width: int, *, readonly: bool) -> list[Line]:
    state = scene.state
    word = "draining" if state.is_live and state.controls.mode == "drain" else state.state
    right = Line(state.id * (width > 100), "muted").add("  read-only" * readonly, "warn").add("  ")
    right.add(f" {word.upper()} ", f"{state_ink(state.state)} badge")
    right.add(f" {format_duration(state.elapsed_s)}", "bold")
    return [
        title_row(subject(state.recipe, state.runtime, state.source, width), right, width),
        _stages(state, width),
        _progress(scene, width),
        health_row(health(scene), offered, width),
    ]


def _stages(state: RunState, width: int) -> Line:
    def row(separator: str, timed: Collection[str]) -> Line:
        parts = []
        for stage in state.stages:
            ink = {"pending": "muted", "done": ""}.get(stage.status)
            part = mark(stage.status)
            part.add(stage.name, f"{state_ink(stage.status)} bold" if ink is None else ink)
            if stage.status in timed:
                part.add(f" {format_duration(stage.elapsed_s)}", "muted")
            parts.append(part)
        return joined(parts, separator)

    choices = (row(" › ", ("done", "running", "failed")), row(" › ", ()), row(" ", ()))
    return next((line for line in choices if line.width <= width), choices[-1])


def _roughly(seconds: float) -> str:
    return f"{seconds / 60:.0f}m" if 120 < seconds < 3570 else format_duration(seconds)


def _progress(scene: Scene, width: int) -> Line:
    state, live, governing = scene.state, scene.state.live, scene.governing
    done = sum(stage.status == "done" for stage in state.stages)
    fraction, facts = done / max(1, len(state.stages)), [Line()]
    if live.progress is None:
        facts[0].add(f"{done} of {len(state.stages)} stages")
    else:
        fraction = live.progress
        facts[0].add(f"{int(fraction * 100)}%", "bold")
    if live.remaining_s is not None and state.state == "running":
        facts.append(Line(f"{_roughly(live.remaining_s)} left"))
    if limit := governing.limit and (state.controls.jobs or governing.limit):
        facts.append(Line(f"{governing.running}/{limit} jobs"))
        facts.append(Line(f"{governing.held} held" if governing.held else "", "warn"))
    if governing.memory_bytes:
        facts.append(Line(format_size(governing.memory_bytes)))
    elif state.peak_bytes and not state.is_live:
        facts.append(Line(f"peak {format_size(state.peak_bytes)}"))
    text = joined(facts)
    # A bar that kept changing length with the words beside it would seem to jump.
    length = max(8, min(width - 56, width - text.width - 2))
    return charts.bar(fraction, length, state_ink(state.state)).add("  ").extend(text)
