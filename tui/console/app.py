"""The Textual app. It sets the theme and switches between screens."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.filter import LineFilter

from tui.base.errors import StokerError
from tui.config.settings import ConsoleSettings, Settings
from tui.console.screens.base import ConsoleScreen
from tui.console.widgets.dialogs import notify_error
from tui.console.widgets.theme import (
    THEMES,
    AsciiOnly,
    choose_theme,
    log_palette,
    textual_theme,
    wants_ascii,
)

if TYPE_CHECKING:
    from tui.runs.folder import RunFolder


class _LenientDriver(LinuxDriver):
    def run_input_thread(self) -> None:
        """Drop a key that is not valid UTF-8. Textual's own driver crashes on one."""
        while not self.exit_event.is_set():
            with contextlib.suppress(UnicodeDecodeError):
                super().run_input_thread()


class ConsoleApp(App[None]):
    CSS_PATH = "console.tcss"
    TITLE = "stoker"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        first_screen: ConsoleScreen,
        preferences: ConsoleSettings,
        *,
        readonly: bool = False,
    ) -> None:
        theme = choose_theme(preferences)
        super().__init__(driver_class=_LenientDriver, ansi_color=theme == "ansi" or None)
        self.preferences = preferences
        self.readonly = readonly
        self._first_screen = first_screen
        self._own_filters = [AsciiOnly()] if wants_ascii(preferences) else []
        self.animation_level = "none"
        self.ansi_theme_dark = log_palette("dark")
        self.ansi_theme_light = log_palette("light")
        built_in = list(self.available_themes)
        for name in THEMES:
            self.register_theme(textual_theme(name))
        self.theme = theme
        for name in built_in:
            self.unregister_theme(name)

    def on_mount(self) -> None:
        self.push_screen(self._first_screen)

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._own_filters]

    def _fatal_error(self) -> None:
        """Textual's crash report lists local variables, which may hold a token.

        It has no setting or public hook to leave them out, so this private method is overridden.
        """
        from rich.traceback import Traceback

        self.panic(Traceback(show_locals=False))

    def next_theme(self) -> None:
        if not self.no_color:
            theme = THEMES[(THEMES.index(self.theme) + 1) % len(THEMES)]
            self.ansi_color = theme == "ansi"
            self.theme = theme

    def open_run(self, run: "RunFolder") -> None:
        from tui.console.screens.run import RunScreen

        try:
            self._switch(RunScreen(run, readonly=self.readonly))
        except StokerError as error:
            notify_error(self.screen, error)

    def open_form(self, settings: Settings) -> None:
        from tui.console.screens.form import FormScreen

        self._switch(FormScreen(settings))

    def _switch(self, screen: ConsoleScreen) -> None:
        while not isinstance(self.screen, ConsoleScreen):
            self.pop_screen()
        self.switch_screen(screen)
