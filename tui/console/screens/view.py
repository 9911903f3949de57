"""`stoker view`: any log, with its findings."""

import asyncio
import time
from pathlib import Path

from textual.geometry import Region

from tui.base.text import format_size
from tui.console.background import in_background
from tui.console.log.file import BLOCK_BYTES
from tui.console.log.search import PAUSE_S, SLICE_S
from tui.console.panes.findings import FindingsPane
from tui.console.panes.log import LogPane
from tui.console.screens import layout
from tui.console.screens.base import ConsoleScreen
from tui.console.screens.header import title_row
from tui.console.view_state import ViewState
from tui.console.widgets.line import Line, elide, joined, short_path

_IDLE_S = 0.5


class ViewScreen(ConsoleScreen):
    def __init__(self, path: Path, name: str) -> None:
        view = ViewState()
        self._shown_name = short_path(name)
        self._log = LogPane(view, path)
        self._scanned_bytes = 0
        super().__init__(view, [self._log], [FindingsPane(view, self.show_line)], "log")

    def header_rows(self, width: int) -> list[Line]:
        size = self._log.file.size
        busy = f"diagnosing {self._scanned_bytes / size:.0%}" if self._scanned_bytes < size else ""
        right = joined([busy, format_size(size)], style="muted")
        name = Line(elide(self._shown_name, width - right.width - 10), "bold")
        return [title_row(name, right, width)]

    def places(self, area: Region, active: str) -> layout.Places:
        detailed = bool(self.view.run.findings) or active == layout.DETAIL
        return layout.log_places(area, active, FindingsPane.height_share if detailed else 0)

    def after_first_paint(self) -> None:
        from tui.diagnosis.rules import check_user_rules

        # The scanner silently skips a broken file of rules. This call reports it.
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
            await self._diagnose_from_start()

    async def _diagnose_from_start(self) -> None:
        """Follows the log, and returns when it must be scanned again from its start.

        A last line with no newline may be only half written. It is diagnosed once the log has
        stopped growing. If the log then grows after all, the scanner cannot continue that line.
        """
        from tui.diagnosis.scanner import Scanner

        file, scanner = self._log.file, Scanner()
        generation, self._scanned_bytes = file.generation, 0
        scanning_s = idle_s = 0.0
        took_partial_line = False
        while generation == file.generation:
            if self._scanned_bytes < file.size:
                if took_partial_line:
                    return
                started = time.monotonic()
                while self._scanned_bytes < file.size and time.monotonic() < started + SLICE_S:
                    end = min(file.size, self._scanned_bytes + BLOCK_BYTES)
                    scanner.feed(file.read(self._scanned_bytes, end))
                    self._scanned_bytes = end
                scanning_s, idle_s = scanning_s + time.monotonic() - started, 0
                await asyncio.sleep(PAUSE_S)
                continue
            # Waiting as long as a scan takes keeps repeated scans to half of a core at most.
            if idle_s > scanning_s and file.ends_inside_a_line:
                scanner.finish()
                took_partial_line = True
            if (findings := tuple(scanner.findings())) != self.view.run.findings:
                self.view.run.findings = findings
                self.place_panes()
                self.redraw()
            await asyncio.sleep(_IDLE_S)
            idle_s += _IDLE_S
