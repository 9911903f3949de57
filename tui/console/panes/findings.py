"""Diagnosed causes, each with its fix."""

from collections.abc import Callable, Sequence

from tui.console.actions import hints, keys
from tui.console.canvas import ListPane
from tui.console.line import Line, joined, paragraph
from tui.console.look import mark
from tui.model.finding import Finding


class FindingsPane(ListPane):
    label, key = "Findings", "7"
    share = 0.45

    def __init__(
        self, findings: Callable[[], Sequence[Finding]], go_to: Callable[[int], object]
    ) -> None:
        super().__init__("findings")
        self._findings = findings
        self._go_to = go_to

    def count(self) -> int:
        return len(self._findings())

    def body(self, width: int, height: int) -> list[Line]:
        return super().body(width, height) or [Line("No known cause of failure.", "muted")]

    def item(self, index: int, width: int, *, selected: bool) -> list[Line]:
        finding = self._findings()[index]
        where = [
            f"×{finding.count:,}" * (finding.count > 1),
            f"line {finding.line:,}" * bool(finding.line),
        ]
        title = mark("failed").add(finding.title or finding.cause, "error bold")
        row = title.beside(joined(where, ink="muted"), width)
        if index != self.cursor:
            return [row]
        indent = Line("  ")
        return [
            row,
            *paragraph(finding.text, width, "muted", indent)[
                : 3 if self.active or not finding.line else 0
            ],
            *paragraph(finding.explanation, width, lead=indent),
            *paragraph(finding.fix, width, "info", Line("  Fix ", "bold")),
        ]

    def _chosen(self) -> Finding | None:
        findings = self._findings()
        return findings[self.cursor] if findings else None

    def choose(self) -> None:
        if (finding := self._chosen()) and finding.offset is not None:
            self._go_to(finding.offset)

    def badge(self) -> Line:
        return Line(f"✗{self.count()}" if self.count() else "", "error")

    def hint(self) -> Line:
        if not (self.active and (finding := self._chosen())):
            return Line()
        go = keys(enter="go to its line")
        return joined(
            [go if finding.offset is not None else "", hints("copy").add(" the fix")], "  "
        )

    def copy_text(self) -> str:
        finding = self._chosen()
        return (finding.fix or finding.text) if finding else ""
