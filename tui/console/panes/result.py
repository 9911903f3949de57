"""What a run made, and what it cost."""

from collections.abc import Callable, Sequence

from tui.base.text import format_duration, format_size
from tui.console import charts
from tui.console.actions import hints
from tui.console.canvas import Pane
from tui.console.header import short_path
from tui.console.line import Line, elide, heading, paragraph, side_by_side
from tui.console.look import mark, state_ink
from tui.console.scene import Scene
from tui.model.governor import Target


class ResultPane(Pane):
    label, key = "Result", "9"
    share = 0.6

    def __init__(self, scene: Scene, artefact: str | None) -> None:
        super().__init__("result")
        self._scene = scene
        self._artefact = artefact

    def body(self, width: int, height: int) -> list[Line]:
        state = self._scene.state
        facts = {
            "Wheel": state.wheel and short_path(state.wheel.path),
            "SHA-256": state.wheel and state.wheel.sha256,
            "Built": state.state == "succeeded" and self._artefact,
            **state.result_facts(),
            "Smoke": state.smoke and state.smoke.summary,
            "Peak RAM": state.peak_bytes and format_size(state.peak_bytes),
        }
        rows, label_width = [], max(map(len, facts)) + 1
        for name, value in facts.items():
            ink = "ok" if name in ("Wheel", "Built") else ""
            lead = Line().left(name, label_width, "muted")
            if self.active or name == "Smoke":
                rows += paragraph(value or "", width, ink, lead)
            elif value:
                rows.append(lead.add(elide(value, width - lead.width), ink))
        columns = 3 if width >= 120 else 2 if width >= 64 else 1
        each = (width - 3 * (columns - 1)) // columns
        stages = self._stages(each)
        slowest = _targets("Slowest", state.slowest, lambda t: format_duration(t.duration_s), each)
        largest = _targets("Largest", state.largest, lambda t: format_size(t.peak_bytes), each)
        if columns == 3:
            return rows + side_by_side(stages, side_by_side(slowest, largest, each), each)
        if columns == 2:
            shown = None if self.active else max(3, height - len(rows) - len(stages))
            return rows + side_by_side(slowest[:shown], largest[:shown], each) + self._stages(width)
        return rows + stages + slowest + largest

    def _stages(self, width: int) -> list[Line]:
        stages = self._scene.state.stages
        longest = max((stage.elapsed_s for stage in stages), default=0) or 1
        rows = [heading("Stages", width)]
        for stage in stages:
            took = "" if stage.status == "pending" else format_duration(stage.elapsed_s)
            bar = charts.bar(stage.elapsed_s / longest, width - 19, state_ink(stage.status))
            rows.append(mark(stage.status).left(stage.name, 10).extend(bar).right(took, 7))
        return rows

    def hint(self) -> Line:
        copyable = self.active and self._scene.state.wheel
        return hints("copy").add(" the wheel's path") if copyable else Line()

    def copy_text(self) -> str:
        wheel = self._scene.state.wheel
        return wheel.path if wheel else super().copy_text()


def _targets(
    title: str, targets: Sequence[Target], measure: Callable[[Target], str], width: int
) -> list[Line]:
    rows = [
        Line(elide(t.name, width - 9)).beside(Line(measure(t), "muted"), width) for t in targets
    ]
    return [heading(title, width), *rows] if rows else []
