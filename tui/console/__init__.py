"""The full-screen console. It only reads runs and sends them commands, so it is free to die."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tui.base.errors import StokerError, UsageError
from tui.config.load import load_settings
from tui.config.settings import Settings

if TYPE_CHECKING:
    from tui.console.app import ConsoleApp
    from tui.console.board import Board
    from tui.runs.folder import RunFolder

__all__ = ["open_console", "open_log", "open_top"]


def open_console(
    *, run: "RunFolder | None" = None, settings: Settings | None = None, readonly: bool = False
) -> None:
    """Show `run`, or with none the checklist and a form that starts one."""
    chosen = settings or (_settings_now(run) if run else load_settings())

    def board() -> "Board":
        if run:
            from tui.console.boards.run import RunBoard

            return RunBoard(run, readonly=readonly)
        from tui.console.boards.form import FormBoard

        return FormBoard(chosen)

    _show(board, chosen, "Use `stoker status`, or add --plain.", readonly=readonly)


def _settings_now(run: "RunFolder") -> Settings:
    """A theme that was changed since the run started applies, while its config can be read."""
    stored = run.settings()
    try:
        return load_settings(config=Path(stored.config_files[-1]) if stored.config_files else None)
    except StokerError:
        return stored


def open_top() -> None:
    def board() -> "Board":
        from tui.console.boards.top import TopBoard

        return TopBoard()

    _show(board, load_settings(), "Use `stoker top --once`.")


def open_log(path: Path) -> None:
    from tui.console.log.unpack import plain_copy

    def board() -> "Board":
        from tui.console.boards.view import ViewBoard

        return ViewBoard(readable, str(path))

    with plain_copy(path) as readable:
        _show(board, load_settings(), "Use `stoker diagnose FILE`, or less.")


def _show(
    board: Callable[[], "Board"], settings: Settings, instead: str, *, readonly: bool = False
) -> None:
    # Textual reads keys from standard input and draws on standard error.
    if not (sys.stdin.isatty() and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        raise UsageError("The console needs a terminal.", f"{instead} Over SSH, add -t.")
    # Where a shell has exported these, they would pin the screen at the size that it had then.
    for stale in ("COLUMNS", "LINES"):
        os.environ.pop(stale, None)
    app = _make_app(board, settings, readonly)
    app.run()
    if app.return_code:
        raise StokerError("The console failed. A live run goes on.", "`stoker attach` reopens it.")


def _make_app(board: Callable[[], "Board"], settings: Settings, readonly: bool) -> "ConsoleApp":
    """Importing makes much that lives for ever, and collecting it again and again is wasted."""
    gc.disable()
    try:
        from tui.console.app import ConsoleApp

        return ConsoleApp(board(), settings.console, readonly=readonly)
    finally:
        gc.freeze()
        gc.enable()
