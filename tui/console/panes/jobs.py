"""Running and held jobs, and why they are held."""

from tui.base.text import format_duration, format_size
from tui.console import charts
from tui.console.canvas import Pane
from tui.console.line import Line, elide, heading, joined, paragraph
from tui.console.scene import Scene
from tui.model.governor import Job

_SHOWN_NOTES = 8


class JobsPane(Pane):
    label, key = "Jobs", "6"

    def __init__(self, scene: Scene) -> None:
        super().__init__("jobs")
        self._scene = scene

    def body(self, width: int, height: int) -> list[Line]:
        governing, state = self._scene.governing, self._scene.state
        rows = paragraph(governing.reason, width, "warn") if governing.held else []
        if governing.jobs:
            rows += self._table(width, height - len(rows))
        elif not rows:
            rows.append(Line("No jobs just now." if state.is_live else "No jobs.", "muted"))
        if state.notes:
            rows += [Line(), heading("What Stoker did", width)]
        for note in state.notes[::-1][:_SHOWN_NOTES]:
            when = Line().left(format_duration(note.elapsed_s), 8, "muted")
            rows += paragraph(note.text, width, "warn" if note.needs_person else "", when)
        return rows

    def _table(self, width: int, height: int) -> list[Line]:
        governing = self._scene.governing
        running = [job for job in governing.jobs if not job.held]
        held = [job for job in governing.jobs if job.held]
        # At a glance both kinds show. The pane lists them all once it is in use.
        if not self.active and len(governing.jobs) >= height > 1:
            held = held[: max((height - 1) // 3, height - 1 - len(running))]
            running = running[: height - 1 - len(held)]
        bar = 0 if width < 68 else min(24, width // 9)
        name = width - 34 - bar
        largest = max(max(job.memory_bytes, job.predicted_bytes, 1) for job in governing.jobs)
        head = Line().left("", 7).left("TARGET", name + bar).right("MEMORY", 10)
        rows = [head.right("EXPECT", 10).right("AGE", 7).tinted("muted")]
        rows += [_row(job, name, bar, largest) for job in running + held]
        if self.active and (more := governing.running + governing.held - len(governing.jobs)) > 0:
            rows.append(Line(f"and {more} more", "muted"))
        return rows

    def badge(self) -> Line:
        return Line(str(self._scene.governing.running or ""), "muted")

    def hint(self) -> Line:
        governing, state = self._scene.governing, self._scene.state
        if not state.is_live or not governing.limit:
            return Line()
        counts = [f"{governing.running} running", f"{governing.held} held"]
        off = Line("governor off" * (not state.controls.governor), "warn")
        return joined([off, *counts, f"{governing.finished:,} done"], ink="muted")


def _row(job: Job, name: int, bar: int, largest: int) -> Line:
    row = Line("‖ held ", "warn") if job.held else Line("● run  ", "ok")
    row.left(elide(job.target, name - 1), name, "muted" if job.held else "")
    row.extend(charts.bar(job.memory_bytes / largest, bar, "faint" if job.held else "accent"))
    row.right(format_size(job.memory_bytes), 10, "muted" if job.held else "")
    row.right(format_size(job.predicted_bytes) if job.predicted_bytes else "?", 10, "muted")
    return row.right(format_duration(job.age_s), 7, "muted")
