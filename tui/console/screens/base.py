"""What every full screen shares: panes in their places, and the keys that move among them."""

from functools import partial
from typing import TYPE_CHECKING, ClassVar, Protocol, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.screen import Screen
from textual.widget import AwaitMount

from tui.config.settings import ConsoleSettings, Settings
from tui.console.actions import ACTIONS, GROUPS, Commands
from tui.console.background import in_background
from tui.console.panes.log import LogPane
from tui.console.screens.layout import DETAIL, Places
from tui.console.view_state import ViewState
from tui.console.widgets.bars import FooterBar, HeaderBar, TabBar
from tui.console.widgets.canvas import Canvas
from tui.console.widgets.dialogs import notify
from tui.console.widgets.line import Line
from tui.console.widgets.pane import Pane
from tui.console.widgets.safe_text import reload_secrets

if TYPE_CHECKING:
    from tui.runs.folder import RunFolder

# Each repaint costs CPU and terminal traffic, so all changes are drawn together on one timer.
_TICK_S = 0.25
# Any change under a dialog repaints the whole terminal, so only one tick in this many is used.
_TICKS_PER_POLL_UNDER_DIALOG = 4


class AppServices(Protocol):
    """What a screen needs from the app. The app imports the screens, so they cannot import it."""

    preferences: ConsoleSettings

    def open_run(self, run: "RunFolder") -> None: ...

    def open_form(self, settings: Settings) -> None: ...

    def next_theme(self) -> None: ...


class ConsoleScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(action.keys, f"perform('{action.name}')", priority=True)
        for action in ACTIONS.values()
    ]
    header_height = 1

    def __init__(self, view: ViewState, panes: list[Pane], details: list[Pane], first: str) -> None:
        """`details` are the panes that take turns in one place. `first` is the one active first."""
        super().__init__()
        reload_secrets()
        self.view = view
        self.panes = {pane.pane_id: pane for pane in (*panes, *details)}
        self.details = details
        for pane in details:
            pane.tabs = details
        self.detail = details[0] if details else None
        self.active = self.panes[first]
        self.log_pane = next((pane for pane in panes if isinstance(pane, LogPane)), None)
        self.zoomed = False
        self.header = HeaderBar(self.header_rows)
        self._footer = FooterBar(self.commands)
        self._tab_bar = TabBar(panes)
        self._canvases = [self.header, self._tab_bar, *self.panes.values(), self._footer]
        self._ticks = 0
        self._placed: dict[Canvas, Region] = {}

    @property
    def console_app(self) -> AppServices:
        return cast(AppServices, self.app)

    def header_rows(self, width: int) -> list[Line]:
        raise NotImplementedError

    def places(self, area: Region, active: str) -> Places:
        """Where the panes go. `active` is the id of the active pane, or `DETAIL`."""
        raise NotImplementedError

    def after_first_paint(self) -> None:
        """Start whatever is too slow to do before the first paint."""

    def poll(self) -> bool:
        """Take new readings, and redraw what shows them. True if there were any."""
        raise NotImplementedError

    def own_commands(self) -> Commands:
        """The actions that only this kind of screen offers."""
        return {}

    def compose(self) -> ComposeResult:
        self.place_panes()
        yield from self._canvases

    def on_mount(self) -> None:
        # The first refresh only lays the panes out. The second one paints them.
        self.call_after_refresh(self.call_after_refresh, self._start_polling)

    def _start_polling(self) -> None:
        if self.log_pane:
            self.log_pane.start()
        self.after_first_paint()
        self.set_interval(_TICK_S, self._tick)

    def _tick(self) -> None:
        self._ticks += 1
        skipped = not self.is_active and self._ticks % _TICKS_PER_POLL_UNDER_DIALOG != 0
        if skipped or not self._footer.is_attached:
            return
        log_changed = self.log_pane is not None and self.log_pane.poll()
        if self.poll() or log_changed:
            self._tab_bar.redraw()
            self._footer.redraw()

    def on_resize(self) -> None:
        self.place_panes()

    def _regions(self) -> dict[Canvas, Region]:
        """The place of each canvas that is to be shown."""
        header, rest = self.app.size.region.split_horizontal(self.header_height)
        area, footer = rest.split_horizontal(-1)
        regions: dict[Canvas, Region] = {self.header: header, self._footer: footer}
        active = DETAIL if self.active is self.detail else self.active.pane_id
        places = {active: area} if self.zoomed else self.places(area, active)
        one_at_a_time = len(places.keys() - {DETAIL}) <= 1
        if one_at_a_time and len(self._tab_bar.panes) > 1:
            regions[self._tab_bar], area = area.split_horizontal(1)
            places = {active: area} if self.zoomed else self.places(area, active)
        for name, region in places.items():
            if pane := self.detail if name == DETAIL else self.panes[name]:
                regions[pane] = region
        return regions

    def place_panes(self) -> None:
        before, self._placed = self._placed, self._regions()
        for pane in self.panes.values():
            pane.active = pane is self.active
        for canvas in self._canvases:
            region = self._placed.get(canvas)
            canvas.display = region is not None
            if region is not None and region != before.get(canvas):
                canvas.invalidate()
                canvas.styles.offset = region.offset
                canvas.styles.width, canvas.styles.height = (max(0, n) for n in region.size)

    def redraw(self) -> None:
        for canvas in self._canvases:
            canvas.redraw()

    def show(self, pane_id: str) -> None:
        self.active = self.panes[pane_id]
        if self.active in self.details:
            self.detail = self.active
        self.place_panes()
        self.redraw()

    def show_line(self, offset: int) -> None:
        if self.log_pane:
            self.log_pane.jump(offset)
            self.show("log")

    def commands(self) -> Commands:
        commands: Commands = {
            **{f"show_{pane_id}": partial(self.show, pane_id) for pane_id in self.panes},
            "next_pane": partial(self._cycle, 1),
            "previous_pane": partial(self._cycle, -1),
            "zoom": self._toggle_zoom,
            **self.active.movement_commands(),
            "back": self._back,
            "copy": self._copy,
            "pick_run": self._open_run_picker,
            "theme": self.console_app.next_theme,
            "palette": self._open_palette,
            "help": self._open_help,
            "leave": self.app.exit,
        }
        return commands | (self.log_pane.commands() if self.log_pane else {}) | self.own_commands()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "perform" or parameters[0] in self.commands()

    async def on_canvas_action_chosen(self, message: Canvas.ActionChosen) -> None:
        await self.action_perform(message.name)

    async def action_perform(self, name: str) -> None:
        if not (command := self.commands().get(name)):
            return
        if ACTIONS[name] in GROUPS["Log"] and self.active is not self.log_pane:
            self.show("log")
        # A slow link delivers `/error` all at once. The keys after `/` wait here for its dialog.
        if isinstance(opening := command(), AwaitMount):
            await opening
        self.active.redraw()
        self._footer.redraw()

    # These three dialogs are imported when they open, to keep the first paint quick.
    def _open_palette(self) -> object:
        from tui.console.screens.palette import PaletteDialog

        perform = partial(self.call_later, self.action_perform)
        return self.app.push_screen(PaletteDialog(self.commands(), perform))

    def _open_help(self) -> object:
        from tui.console.screens.help import HelpDialog

        return self.app.push_screen(HelpDialog())

    def _open_run_picker(self) -> object:
        from tui.console.screens.run_picker import RunPickerDialog

        return self.app.push_screen(RunPickerDialog(self.console_app.open_run))

    def _cycle(self, direction: int) -> None:
        panes = sorted(self.panes.values(), key=lambda pane: pane.show_action.key)
        self.show(panes[(panes.index(self.active) + direction) % len(panes)].pane_id)

    def _toggle_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self.place_panes()

    def _back(self) -> None:
        log = self.log_pane
        if log and self.active is log and log.clear_modes():
            return
        if self.zoomed:
            self._toggle_zoom()
        elif log:
            self.show("log")

    def _copy(self) -> None:
        from tui.console import clipboard

        if not (text := self.active.safe_copy_text()):
            notify(self, "There is nothing to copy here.")
            return
        send = partial(self.call_later, self.app.copy_to_clipboard)
        in_background(self, partial(clipboard.copy, text, send), partial(notify, self))
