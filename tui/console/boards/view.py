"""Any log, with what the rules make of it."""

import asyncio
import time
from pathlib import Path

from textual.geometry import Region

from tui.base.text import format_size
from tui.console import layout
from tui.console.background import in_background
from tui.console.board import Board
from tui.console.header import Header, short_path, title_row
from tui.console.line import Line, elide, joined
from tui.console.log.file import BLOCK_BYTES
from tui.console.log.search import PAUSE_S, SLICE_S
from tui.console.panes.findings import FindingsPane
from tui.console.panes.log import LogPane
from tui.model.finding import Finding

_IDLE_S = 0.5


class ViewBoard(Board):
    def __init__(self, path: Path, name: str) -> None:
        self.findings: list[Finding] = []
        self._shown_name = short_path(name)
        self._log = LogPane(path)
        self._scanned = 0
        details = FindingsPane(lambda: self.findings, self.show_line)
        super().__init__(Header(self._header_rows), [self._log], [details], "log")

    def _header_rows(self, width: int) -> list[Line]:
        size = self._log.file.size
        busy = f"diagnosing {self._scanned / size:.0%}" if self._scanned < size else ""
        right = joined([busy, format_size(size)], ink="muted")
        name = Line(elide(self._shown_name, width - right.width - 10), "bold")
        return [title_row(name, right, width)]

    def places(self, area: Region, active: str) -> layout.Places:
        detailed = bool(self.findings) or active == layout.DETAIL
        return layout.log_places(area, active, FindingsPane.share if detailed else 0)

    def begin(self) -> None:
        from tui.diagnosis.rules import check_user_rules

        # The scanner passes over a broken file of rules, so it is named here.
        in_background(self, check_user_rules, lambda _: None)
        self.run_worker(self._diagnose())

    def poll(self) -> bool:
        self.header.redraw()
        return False

    async def _diagnose(self) -> None:
        """Starts once the lines are counted, and keeps up with a file that grows or is replaced."""
        log = self._log
        while not (log.index and log.index.is_complete):
            await asyncio.sleep(_IDLE_S / 10)
        while True:
            await self._diagnose_one_file()

    async def _diagnose_one_file(self) -> None:
        from tui.diagnosis.scanner import Scanner

        file, scanner = self._log.file, Scanner()
        generation, self._scanned = file.generation, 0
        while generation == file.generation:
            deadline = time.monotonic() + SLICE_S
            while self._scanned < file.size and time.monotonic() < deadline:
                end = min(file.size, self._scanned + BLOCK_BYTES)
                scanner.feed(file.read(self._scanned, end))
                self._scanned = end
            caught_up = self._scanned >= file.size
            if caught_up and (findings := scanner.finish()) != self.findings:
                self.findings = findings
                self.place_panes()
                self.redraw()
            await asyncio.sleep(_IDLE_S if caught_up else PAUSE_S)
