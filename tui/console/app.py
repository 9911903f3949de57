"""The Textual app: the look of the terminal, and which board is on it."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.filter import LineFilter

from tui.base.errors import StokerError
from tui.config.settings import ConsoleSettings, Settings
from tui.console import look
from tui.console.board import Board
from tui.console.dialogs import PaneDialog, complain

if TYPE_CHECKING:
    from tui.runs.folder import RunFolder


class _ForgivingDriver(LinuxDriver):
    def run_input_thread(self) -> None:
        """A key from a terminal that does not speak UTF-8 is dropped, where Textual would crash."""
        while not self.exit_event.is_set():
            with contextlib.suppress(UnicodeDecodeError):
                super().run_input_thread()


class ConsoleApp(App[None]):
    CSS_PATH = "console.tcss"
    TITLE = "stoker"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        first_board: Board,
        preferences: ConsoleSettings,
        *,
        readonly: bool = False,
    ) -> None:
        theme = look.choose_theme(preferences)
        super().__init__(driver_class=_ForgivingDriver, ansi_color=theme == "ansi" or None)
        self.preferences = preferences
        self.readonly = readonly
        self._first_board = first_board
        self._own_filters = [look.AsciiOnly()] if look.wants_ascii(preferences) else []
        self.animation_level = "none"
        self.ansi_theme_dark = look.compiler_colours("dark")
        self.ansi_theme_light = look.compiler_colours("light")
        built_in = list(self.available_themes)
        for name in look.THEMES:
            self.register_theme(look.textual_theme(name))
        self.theme = theme
        for name in built_in:
            self.unregister_theme(name)

    def on_mount(self) -> None:
        self.push_screen(self._first_board)

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._own_filters]

    def _fatal_error(self) -> None:
        """Textual's own report lists local variables, and those may hold a token."""
        from rich.traceback import Traceback

        self.panic(Traceback(show_locals=False))

    def next_theme(self) -> None:
        if not self.no_color:
            theme = look.THEMES[(look.THEMES.index(self.theme) + 1) % len(look.THEMES)]
            self.ansi_color = theme == "ansi"
            self.theme = theme

    def pick_run(self) -> object:
        from tui.console.panes.picker import PickerPane

        return self.push_screen(PaneDialog(PickerPane(self.open_run)))

    def open_run(self, run: "RunFolder") -> None:
        from tui.console.boards.run import RunBoard

        try:
            self._switch(RunBoard(run, readonly=self.readonly))
        except StokerError as error:
            complain(self.screen, error)

    def open_form(self, settings: Settings) -> None:
        from tui.console.boards.form import FormBoard

        self._switch(FormBoard(settings))

    def _switch(self, board: Board) -> None:
        while not isinstance(self.screen, Board):
            self.pop_screen()
        self.switch_screen(board)
