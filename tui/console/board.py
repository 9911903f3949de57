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
from tui.console.canvas import Canvas, Pane
from tui.console.dialogs import HelpPane, PaneDialog, tell
from tui.console.footer import Footer, Tabs
from tui.console.layout import DETAIL, Places
from tui.console.palette import PalettePane
from tui.console.panes.log import LogPane

if TYPE_CHECKING:
    from tui.runs.folder import RunFolder

# Terminal traffic and CPU follow repaints, so everything is drawn on this one tick.
TICK_S = 0.25
_COVERED_TICKS = 4

_LOG_ACTIONS = {action.name for action in GROUPS["Log"]}


class AppServices(Protocol):
    """What a screen needs from the app. The app imports the screens, so they cannot import it."""

    preferences: ConsoleSettings

    def open_run(self, run: "RunFolder") -> None: ...

    def open_form(self, settings: Settings) -> None: ...

    def pick_run(self) -> object: ...

    def next_theme(self) -> None: ...


class Board(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(action.keys.replace(" ", ","), f"perform('{action.name}')", priority=True)
        for action in ACTIONS.values()
    ]
    header_rows = 1

    def __init__(self, header: Canvas, panes: list[Pane], details: list[Pane], first: str) -> None:
        """`details` take turns in one place."""
        super().__init__()
        self.header = header
        self.panes = {pane.id or "": pane for pane in (*panes, *details)}
        self.details = details
        self.detail = details[0] if details else None
        self.active = self.panes[first]
        self.zoomed = False
        perform = partial(self.call_later, self.action_perform)
        self._footer = Footer(self.commands, perform)
        self._tabs = Tabs(panes, perform)
        self._ticks = 0
        self._tab_count = len(panes)
        self._placed: dict[Canvas, Region] = {}

    @property
    def console_app(self) -> AppServices:
        return cast(AppServices, self.app)

    @property
    def log_pane(self) -> LogPane | None:
        pane = self.panes.get("log")
        return pane if isinstance(pane, LogPane) else None

    def places(self, area: Region, active: str) -> Places:
        raise NotImplementedError

    def begin(self) -> None:
        """Start whatever is too slow to do before the first paint."""

    def poll(self) -> bool:
        """Take new readings, and redraw what shows them. True if there were any."""
        raise NotImplementedError

    def own_commands(self) -> Commands:
        return {}

    def compose(self) -> ComposeResult:
        self.place_panes()
        yield from self._canvases()

    def _canvases(self) -> list[Canvas]:
        return [self.header, self._tabs, *self.panes.values(), self._footer]

    def on_mount(self) -> None:
        self.call_after_refresh(self.call_after_refresh, self._begin)

    def _begin(self) -> None:
        if self.log_pane:
            self.log_pane.start()
        self.begin()
        self.set_interval(TICK_S, self._tick)

    def _tick(self) -> None:
        self._ticks += 1
        # Any change under a dialog repaints the whole terminal, so those come less often.
        covered = self.app.screen is not self and self._ticks % _COVERED_TICKS
        if covered or not self._footer.is_attached:
            return
        grown = self.log_pane is not None and self.log_pane.poll()
        if self.poll() or grown:
            self._tabs.redraw()
            self._footer.redraw()

    def on_resize(self) -> None:
        self.place_panes()

    def place_panes(self) -> None:
        header, rest = self.app.size.region.split_horizontal(self.header_rows)
        area, footer = rest.split_horizontal(-1)
        active = DETAIL if self.active is self.detail else self.active.id or ""
        placed: dict[Canvas, Region] = {self.header: header, self._footer: footer}
        places = {active: area} if self.zoomed else self.places(area, active)
        if len(places.keys() - {DETAIL}) <= 1 < self._tab_count:
            placed[self._tabs], area = area.split_horizontal(1)
            places = {active: area} if self.zoomed else self.places(area, active)
        for name, region in places.items():
            if pane := self.detail if name == DETAIL else self.panes[name]:
                placed[pane] = region
        for pane in self.panes.values():
            pane.active = pane is self.active
        for pane in self.details:
            pane.tabs = self.details
        for canvas in self._canvases():
            canvas.display = canvas in placed
            if canvas in placed and (region := placed[canvas]) != self._placed.get(canvas):
                canvas.invalidate()
                canvas.styles.offset = region.offset
                canvas.styles.width, canvas.styles.height = (max(0, n) for n in region.size)
        self._placed = placed

    def redraw(self) -> None:
        for canvas in self._canvases():
            canvas.redraw()

    def show(self, name: str) -> None:
        self.active = self.panes[name]
        if self.active in self.details:
            self.detail = self.active
        self.place_panes()
        self.redraw()

    def show_line(self, offset: int) -> None:
        if self.log_pane:
            self.log_pane.jump(offset)
            self.show("log")

    def on_pane_chosen(self, message: Pane.Chosen) -> None:
        self.show(message.name)

    def commands(self) -> Commands:
        pane = self.active
        commands: Commands = {
            **{f"show_{name}": partial(self.show, name) for name in self.panes},
            "next_pane": partial(self._cycle, 1),
            "previous_pane": partial(self._cycle, -1),
            "zoom": self._toggle_zoom,
            "up": partial(pane.move, -1),
            "down": partial(pane.move, 1),
            "left": partial(pane.move_sideways, -1),
            "right": partial(pane.move_sideways, 1),
            "page_up": lambda: pane.move(-pane.page_rows),
            "page_down": lambda: pane.move(pane.page_rows),
            "first": partial(pane.move_to_end, last=False),
            "last": partial(pane.move_to_end, last=True),
            "choose": pane.choose,
            "back": self._back,
            "copy": self._copy,
            "pick_run": self.console_app.pick_run,
            "theme": self.console_app.next_theme,
            "palette": self._open_palette,
            "help": lambda: self.app.push_screen(PaneDialog(HelpPane("help"))),
            "leave": self.app.exit,
        }
        return commands | (self.log_pane.commands() if self.log_pane else {}) | self.own_commands()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "perform" or parameters[0] in self.commands()

    async def action_perform(self, name: str) -> None:
        """A slow link delivers `/error` at once. The keys after `/` wait here for its dialog."""
        if not (command := self.commands().get(name)):
            return
        if name in _LOG_ACTIONS and self.active is not self.log_pane:
            self.show("log")
        if isinstance(opening := command(), AwaitMount):
            await opening
        self.active.redraw()
        self._footer.redraw()

    def _open_palette(self) -> object:
        pane = PalettePane(self.commands(), partial(self.call_later, self.action_perform))
        return self.app.push_screen(PaneDialog(pane))

    def _cycle(self, direction: int) -> None:
        names = sorted(self.panes, key=lambda name: self.panes[name].key)
        self.show(names[(names.index(self.active.id or "") + direction) % len(names)])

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

        if not (text := self.active.copy_text()):
            tell(self, "There is nothing to copy here.")
            return
        send = partial(self.call_later, self.app.copy_to_clipboard)
        in_background(self, partial(clipboard.copy, text, send), partial(tell, self))
