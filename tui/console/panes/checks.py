"""The environment checklist."""

from collections import Counter
from collections.abc import Callable, Sequence

from tui.console.actions import hints
from tui.console.canvas import ListPane
from tui.console.line import Line, joined, paragraph
from tui.console.look import mark, state_ink
from tui.model.check import Check

_ORDER = ("fail", "warn", "pass", "skip")
# In a pane this tall, every failure shows its fix unasked.
_ROOMY_ROWS = 20
_WORDS = {"fail": "failed", "warn": "warn", "pass": "ok"}


class ChecksPane(ListPane):
    label, key = "Checks", "1"

    def __init__(self, checks: Callable[[], Sequence[Check]]) -> None:
        super().__init__("checks")
        self._source = checks
        self._given: list[Check] = []
        self._sorted: list[Check] = []

    @property
    def _checks(self) -> list[Check]:
        """The worst first."""
        if (given := list(self._source())) != self._given:
            self._given = given
            self._sorted = sorted(given, key=lambda check: _ORDER.index(check.status))
        return self._sorted

    def body(self, width: int, height: int) -> list[Line]:
        return super().body(width, height) or [Line("Looking at the machine…", "muted")]

    def count(self) -> int:
        return len(self._checks)

    def item(self, index: int, width: int, *, selected: bool) -> list[Line]:
        check = self._checks[index]
        ink = {"pass": "", "skip": "muted"}.get(check.status, state_ink(check.status))
        column = min(max(len(c.title or c.id) for c in self._checks), max(12, width // 3), 24)
        title = check.title or check.id
        row = mark(check.status).left(title, column, ink)
        row.add(f"  {check.detail}", "muted" if check.status in ("pass", "skip") else "")
        if not (selected or (check.status == "fail" and self.page_rows > _ROOMY_ROWS)):
            return [row]
        indent, fits = Line("  "), row.width <= width
        return [
            row if fits else mark(check.status).add(title, ink),
            *paragraph("" if fits else check.detail, width, lead=indent),
            *paragraph(check.why, width, "muted", indent),
            *paragraph(check.fix, width, "info", Line("  Fix ", "bold")),
            *paragraph(
                f"--skip-check {check.id}" * (check.status == "fail" and bool(check.id)),
                width,
                "muted",
                Line("  Or  ", "bold"),
            ),
        ]

    def _counts(self) -> Counter[str]:
        return Counter(check.status for check in self._source())

    def summary(self) -> Line:
        counts, roomy = self._counts(), self.size.width > 50
        parts = (
            mark(status).add(f"{counts[status]}{f' {word}' * roomy}", state_ink(status))
            for status, word in _WORDS.items()
            if counts[status]
        )
        return joined(parts, "  ")

    def badge(self) -> Line:
        counts = self._counts()
        worst = next((status for status in _WORDS if counts[status]), None)
        return Line(f"{str(mark(worst))[0]}{counts[worst]}", state_ink(worst)) if worst else Line()

    def hint(self) -> Line:
        fixable = self.active and self._checks and self._checks[self.cursor].fix
        return hints("copy").add(" the fix") if fixable else Line()

    def copy_text(self) -> str:
        if not self._checks:
            return ""
        check = self._checks[self.cursor]
        return check.fix or f"{check.title}: {check.detail}"
