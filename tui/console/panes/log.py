"""The log pane: a window onto the file."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from textual import events

from tui.console.actions import Commands
from tui.console.background import in_background
from tui.console.log import search, text
from tui.console.log.file import LogFile
from tui.console.log.index import Finder, LogIndex
from tui.console.log.window import LogRow, LogWindow
from tui.console.view_state import ViewState
from tui.console.widgets.dialogs import Prompt, notify
from tui.console.widgets.hints import action_hints
from tui.console.widgets.line import Line, joined
from tui.console.widgets.pane import Pane

MAX_COPIED_BYTES = 8 << 20
_SIDEWAYS_CELLS = 16
_GUTTER = {"error": ("✗", "error"), "warning": ("!", "warn"), None: (" ", "")}

Severity = Callable[[str], str | None]


def _load_rules() -> Severity:
    from tui.diagnosis.highlight import severity

    # The first call compiles the rules.
    severity("")
    return severity


def _find_errors(data: bytes) -> list[int]:
    from tui.diagnosis.highlight import error_offsets

    return error_offsets(data)


class LogPane(Pane):
    pane_id, label = "log", "Log"

    def __init__(self, view: ViewState, path: Path) -> None:
        super().__init__(view)
        self.file = LogFile(path)
        self.window = LogWindow(self.file, self._parts_of)
        self.index: LogIndex | None = None
        self.query_text = ""
        self.wrap = False
        self.errors_only = False
        self._searching = False
        # The offset of the line where the selection began. The cursor is its other end.
        self._selection_start: int | None = None
        self._scroll_cells = 0
        self._progress: float | None = None
        self._text_width = 80
        self._generation = self.file.generation
        self._severity: Severity = lambda line: None
        self._grown = asyncio.Event()
        self._cached_layout = lru_cache(512)(self._lay_out)

    def start(self) -> None:
        """Loading the rules and counting lines wait until the screen is up."""
        in_background(self, _load_rules, self._use_rules)

    def _use_rules(self, severity: Severity) -> None:
        self._severity = severity
        self._cached_layout.cache_clear()
        self.index = LogIndex(self.file, _find_errors)
        self._filter(self.errors_only)
        self.run_worker(self._keep_index(), group="index")
        self.redraw()

    async def _keep_index(self) -> None:
        while self.index:
            self.index.extend(search.SLICE_S)
            if self.index.is_complete:
                await self._grown.wait()
                self._grown.clear()
            else:
                await asyncio.sleep(search.PAUSE_S)

    def on_unmount(self) -> None:
        self.index = None
        self.file.close()

    def poll(self) -> bool:
        changed = self.file.poll()
        if self._generation != self.file.generation:
            self._generation, self._selection_start, self.window.cursor = (
                self.file.generation,
                None,
                None,
            )
            self.index = self.index and LogIndex(self.file, _find_errors)
            self._filter(self.errors_only)
        if changed and self.index:
            self.index.extend(search.SLICE_S)
            if not self.index.is_complete:
                self._grown.set()
        progress = self.index.fraction if self.index else None
        changed, self._progress = changed or progress != self._progress, progress
        if changed:
            self.redraw()
        return changed

    def _lay_out(self, raw: bytes, query: str, wrap_at: int) -> tuple[str | None, list[Line]]:
        decoded = text.decoded(raw)
        severity = self._severity(decoded[: text.MAX_SHOWN_CHARACTERS])
        line = text.styled(decoded, _GUTTER[severity][1])
        line = text.with_matches(line, query) if query else line
        parts = []
        while wrap_at and line.width > wrap_at:
            head, line = line.split_at(wrap_at)
            parts.append(head)
        return severity, [*parts, line]

    def _line(self, offset: int) -> tuple[str | None, list[Line]]:
        wrap_at = self._text_width if self.wrap else 0
        return self._cached_layout(self.file.line(offset), self.query_text, wrap_at)

    def _parts_of(self, offset: int) -> int:
        return len(self._line(offset)[1]) if self.wrap else 1

    def _number(self, offset: int) -> int | None:
        return self.index.line_number(offset) if self.index else None

    def _selection(self) -> range:
        if (cursor := self.window.cursor) is None:
            return range(0)
        ends = (
            cursor.offset,
            cursor.offset if self._selection_start is None else self._selection_start,
        )
        return range(min(ends), max(ends) + 1)

    def visible_rows(self, width: int, height: int) -> list[Line]:
        digits = len(str(self.file.size)) if self.errors_only else 0
        self._text_width = max(2, width - 2 - digits)
        self.window.height = height
        rows, selection = self.window.rows(), self._selection()
        if not rows:
            self._scroll_thumb = (0, 1)
            empty = "No error lines." if self.errors_only else "Nothing has been written yet."
            return [Line(self.file.problem or empty, "muted")]
        end = rows[-1].offset + len(self.file.line(rows[-1].offset))
        self._scroll_thumb = (
            rows[0].offset / self.file.size,
            (end - rows[0].offset) / self.file.size,
        )
        if self.errors_only:
            self._scroll_thumb = (0, 1)
        drawn = []
        for row in rows:
            severity, parts = self._line(row.offset)
            symbol, style = _GUTTER[None if row.part else severity]
            line = Line(f"{symbol} ", style)
            if digits:
                number = "" if row.part else self._number(row.offset)
                line.right(f"{number} ", digits, "muted")
            part = parts[row.part]
            line.extend(part.split_at(self._scroll_cells)[1] if self._scroll_cells else part)
            chosen = row.offset in selection
            drawn.append(line.fit(width).with_role("selected") if chosen else line)
        return drawn

    def badge(self) -> Line:
        errors = self.index.error_count if self.index else 0
        return Line(f"✗{errors:,}" if errors else "", "error")

    def summary(self) -> Line:
        parts: list[Line | str] = [Line("searching…" if self._searching else "", "accent")]
        if self.index:
            if errors := self.index.error_count:
                parts.append(Line(f"✗ {errors:,} error line{'' if errors == 1 else 's'}", "error"))
            total = self._number(self.file.size - 1) if self.file.size else 0
            here = self.window.cursor and self._number(self.window.cursor.offset)
            if total is None:
                parts.append(f"counting lines {self.index.fraction:.0%}")
            else:
                lines = f"{total:,} line{'' if total == 1 else 's'}"
                parts.append(f"line {here:,} of {total:,}" if here else lines)
        return joined(parts, style="muted")

    def hint(self) -> Line:
        modes = [
            Line(f"/{self.query_text}" if self.query_text else "", "warn"),
            Line("errors only" if self.errors_only else "", "warn"),
            Line("" if self._selection_start is None else "selecting", "warn"),
            Line("wrapped" if self.wrap else "", "muted"),
            action_hints("follow") if self.window.cursor else Line("following", "muted"),
        ]
        return joined(modes)

    def commands(self) -> Commands:
        commands: Commands = {
            "follow": self._toggle_follow,
            "search": self._ask_query,
            "wrap": self._toggle_wrap,
            "select": self._toggle_selection,
            "next_error": lambda: self._seek(_find_errors, 1, "No error lines."),
            "previous_error": lambda: self._seek(_find_errors, -1, "No error lines."),
            "errors_only": lambda: self._filter(not self.errors_only),
        }
        if self.query_text:
            commands["next_match"] = lambda: self._seek_match(1)
            commands["previous_match"] = lambda: self._seek_match(-1)
        return commands

    def clear_modes(self) -> bool:
        """True if there was a search, selection or filter to leave."""
        found = bool(self.query_text or self._selection_start is not None or self.errors_only)
        self.workers.cancel_group(self, "search")
        self.query_text, self._selection_start, self._searching = "", None, False
        self._filter(False)
        return found

    def _toggle_follow(self) -> None:
        if self.window.cursor is None:
            self.window.stop_following()
        else:
            self.follow()

    def follow(self) -> None:
        self._selection_start = None
        self.window.put_cursor(None)

    def _toggle_wrap(self) -> None:
        self.wrap, self._scroll_cells = not self.wrap, 0

    def _toggle_selection(self) -> None:
        self.window.stop_following()
        cursor = self.window.cursor
        self._selection_start = cursor.offset if cursor and self._selection_start is None else None

    def _filter(self, errors_only: bool) -> None:
        self.errors_only = errors_only
        self.window.lines = self.index if errors_only and self.index else self.file

    def _ask_query(self) -> object:
        def use(query: str) -> None:
            self.query_text = query
            self._filter(False)
            if query:
                self._seek_match(-1 if self.window.cursor is None else 1)

        about = "Plain text. Case matters only if you type a capital. Use n and N for more matches."
        return self.app.push_screen(Prompt("Search the log", about, self.query_text, use))

    def _seek_match(self, direction: int) -> None:
        self._filter(False)
        self._seek(search.text_finder(self.query_text), direction, f"No match: {self.query_text}")

    def _seek(self, finder: Finder, direction: int, nothing: str) -> None:
        async def seek() -> None:
            origin = self.window.cursor.offset if self.window.cursor else self.file.size
            found = await search.find_line(self.file, finder, origin, direction)
            self._searching = False
            if found is None:
                notify(self, nothing)
            else:
                self.window.jump(found)
            self.redraw()

        self._searching = True
        self.run_worker(seek(), group="search", exclusive=True)

    def jump(self, offset: int) -> None:
        self._filter(False)
        self.window.jump(offset)
        self.redraw()

    def scroll_rows(self, rows: int) -> None:
        self.window.move(rows, with_view=abs(rows) > 1)
        if self._selection_start is not None:
            self.window.stop_following()

    def move_to_end(self, *, last: bool) -> None:
        self.window.put_cursor(None if last else LogRow(0))
        if self._selection_start is not None:
            self.window.stop_following()

    def scroll_to_fraction(self, fraction: float) -> None:
        self.window.jump(round(fraction * (self.file.size - 1)))

    def move_sideways(self, direction: int) -> None:
        widest = max((self._line(row.offset)[1][0].width for row in self.window.rows()), default=0)
        furthest = max(0, widest - self._text_width)
        self._scroll_cells = max(0, min(self._scroll_cells + direction * _SIDEWAYS_CELLS, furthest))

    def choose(self) -> None:
        """Show the line under the cursor among its neighbours."""
        if self.window.cursor:
            self.jump(self.window.cursor.offset)

    def clicked(self, row: int) -> None:
        if self.active and row < len(rows := self.window.rows()):
            self.window.put_cursor(rows[row])
            self._selection_start = None

    def on_mouse_move(self, event: events.MouseMove) -> None:
        """Dragging selects whole lines."""
        if event.button == 1 and self.window.cursor and (rows := self.window.rows()):
            if self._selection_start is None:
                self._selection_start = self.window.cursor.offset
            self.window.put_cursor(rows[max(0, min(event.y - 1, len(rows) - 1))])
            self.redraw()

    def safe_copy_text(self) -> str:
        """The selection, else the line under the cursor, else what is in view. Masked as a log."""
        if not (rows := self.window.rows()):
            return ""
        wanted = self._selection() or range(rows[0].offset, rows[-1].offset + 1)
        lines: list[str] = []
        room = MAX_COPIED_BYTES
        offset: int | None = wanted.start
        while offset is not None and offset in wanted:
            if (room := room - len(self.file.line(offset))) < 0:
                lines.append(f"[stoker] Cut at {MAX_COPIED_BYTES >> 20} MiB. See {self.file.path}")
                break
            lines.append(text.plain(text.decoded(self.file.line(offset))))
            offset = self.window.lines.after(offset)
        self._selection_start = None
        return "\n".join(lines)
