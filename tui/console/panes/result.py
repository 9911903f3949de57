"""What a run made, and the time and memory that it took."""

from collections.abc import Callable, Sequence

from tui.base.text import format_duration, format_size
from tui.console.view_state import ViewState
from tui.console.widgets import charts
from tui.console.widgets.hints import copy_hint
from tui.console.widgets.line import (
    Line,
    elide,
    heading,
    label_column,
    paragraph,
    section,
    short_path,
    side_by_side,
)
from tui.console.widgets.pane import Pane
from tui.console.widgets.theme import mark, state_style
from tui.model.governor import Target


class ResultPane(Pane):
    pane_id, label = "result", "Result"
    height_share = 0.6

    def __init__(self, view: ViewState, artefact: str | None) -> None:
        super().__init__(view)
        self._artefact = artefact

    def body(self, width: int, height: int) -> list[Line]:
        state = self.view.run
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
            style = "ok" if name in ("Wheel", "Built") else ""
            lead = label_column(name, label_width)
            if self.active or name == "Smoke":
                rows += paragraph(value or "", width, style, lead)
            elif value:
                rows.append(lead.add(elide(value, width - lead.width), style))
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
        stages = self.view.run.stages
        longest = max((stage.elapsed_s for stage in stages), default=0) or 1
        rows = [heading("Stages", width)]
        for stage in stages:
            took = "" if stage.status == "pending" else format_duration(stage.elapsed_s)
            bar = charts.bar(stage.elapsed_s / longest, width - 19, state_style(stage.status))
            rows.append(mark(stage.status).left(stage.name, 10).extend(bar).right(took, 7))
        return rows

    def hint(self) -> Line:
        copyable = self.active and self.view.run.wheel
        return copy_hint("the wheel's path") if copyable else Line()

    def copy_text(self) -> str:
        wheel = self.view.run.wheel
        return wheel.path if wheel else super().copy_text()


def _targets(
    title: str, targets: Sequence[Target], measure: Callable[[Target], str], width: int
) -> list[Line]:
    rows = [
        Line(elide(t.name, width - 9)).beside(Line(measure(t), "muted"), width) for t in targets
    ]
    return section(title, rows, width)
