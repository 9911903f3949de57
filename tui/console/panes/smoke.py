"""The smoke test as it climbs: the ladder, each rank, the loss and the bandwidth."""

from tui.base.text import format_size
from tui.console import charts
from tui.console.canvas import Pane
from tui.console.line import Line, flowed, heading, joined, paragraph, side_by_side
from tui.console.look import mark, state_ink
from tui.console.scene import Scene
from tui.model.smoke import UNTESTED, Rank, SmokeReport

_MOST_GRAPH_ROWS = 20
# Any other status is the rung that the rank is on.
_RANK_STATES = {
    "passed": "passed",
    "ended": "skip",
    **dict.fromkeys(["failed", "dead", "hung", "diverged"], "failed"),
}


class SmokePane(Pane):
    label, key = "Smoke", "8"
    share = 0.66

    def __init__(self, scene: Scene) -> None:
        super().__init__("smoke")
        self._scene = scene

    def body(self, width: int, height: int) -> list[Line]:
        report = self._scene.state.smoke
        if report is None:
            return [Line("The smoke test has not started.", "muted")]
        summary = paragraph(report.summary, width, state_ink(report.verdict), mark(report.verdict))
        beside = width >= 64 and bool(report.losses or report.bandwidth)
        graphs = max(28, width * 2 // 5) if beside else width
        rest = width - graphs - 3 if beside else width
        # Two headings and an axis take three rows.
        rows = min(max(height - len(summary) - 3, 5), _MOST_GRAPH_ROWS)
        left = _ladder(report, rest, whole=self.active) + _ranks(report, rest)
        right = _loss(report, graphs, rows - rows // 2) + _bandwidth(report, graphs, rows // 2)
        return summary + (side_by_side(left, right, rest) if beside else left + right)

    def badge(self) -> Line:
        report = self._scene.state.smoke
        return mark(report.verdict).split(1)[0] if report else Line()

    def hint(self) -> Line:
        if not (report := self._scene.state.smoke):
            return Line()
        device: Line | str = "on GPU"
        if report.device == "cpu":
            device = Line("on CPU: not an NCCL result", "warn")
        elif report.summary.startswith(UNTESTED):
            device = Line("no GPU was used", "warn")
        return joined([report.framework, report.backend, report.transport, device], ink="muted")


def _ladder(report: SmokeReport, width: int, *, whole: bool) -> list[Line]:
    column = max((len(rung.name) for rung in report.rungs), default=0) + 1
    rows = []
    for rung in report.rungs:
        quiet = rung.status in ("pending", "skip")
        lead = mark(rung.status).left(rung.name, column, "muted" if quiet else "")
        troubled = rung.status in ("fail", "warn")
        if rung.detail and (whole or troubled):
            ink = state_ink(rung.status) if troubled else "muted"
            rows += paragraph(rung.detail, width, ink, lead)
        else:
            rows.append(lead.add(rung.detail, "muted"))
    return rows


def _rank(rank: Rank) -> Line:
    state = _RANK_STATES.get(rank.status, "running")
    words = joined([rank.node, rank.device, Line(rank.status, state_ink(state))], " ", "muted")
    return mark(state).add(f"{rank.rank} ", "bold").extend(words)


def _ranks(report: SmokeReport, width: int) -> list[Line]:
    cells = [_rank(rank) for rank in report.ranks]
    each = max((cell.width for cell in cells), default=0)
    rows = flowed((cell.fit(each) for cell in cells), width)
    return [heading("Ranks", width), *rows] if rows else []


def _loss(report: SmokeReport, width: int, height: int) -> list[Line]:
    if not (losses := report.losses):
        return []
    title = heading(f"Loss {losses[0]:.3g} → {losses[-1]:.3g}", width)
    return [title, *charts.curve(losses, width, height, "accent")]


def _bandwidth(report: SmokeReport, width: int, height: int) -> list[Line]:
    if not (points := report.bandwidth):
        return []
    speeds = [point.bus_gb_per_s for point in points]
    smallest, largest = (Line(format_size(points[i].size_bytes), "muted") for i in (0, -1))
    graph = charts.columns(speeds, width, height, "info")
    title = heading(f"Bus bandwidth {max(speeds):.3g} GB/s", width)
    return [title, *graph, smallest.beside(largest, graph[0].width)]
