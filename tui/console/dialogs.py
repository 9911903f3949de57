"""Questions and messages that appear over the panes."""

from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, Static

from tui.base.errors import StokerError
from tui.base.secrets import mask
from tui.base.text import strip_controls
from tui.console.actions import GROUPS, keys
from tui.console.canvas import Pane
from tui.console.line import Line, heading, paragraph, side_by_side


def tell(widget: Widget, message: str) -> None:
    widget.notify(strip_controls(mask(message)), markup=False, timeout=4)


def complain(widget: Widget, error: StokerError) -> None:
    widget.notify(strip_controls(mask(str(error))), markup=False, severity="error", timeout=12)


class Dialog(ModalScreen[None]):
    """Keys that come in a burst can still reach one that has closed, and must do nothing."""

    @property
    def _is_on_top(self) -> bool:
        return self.app.screen is self

    def action_close(self) -> None:
        if self._is_on_top:
            self.dismiss()


class Prompt(Dialog):
    """Asks for a line of text. `accept` refuses one by raising `ValueError` with the reason."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", priority=True)]

    def __init__(self, title: str, about: str, value: str, accept: Callable[[str], object]) -> None:
        super().__init__()
        self._accept = accept
        self._box = Vertical(classes="dialog")
        self._box.border_title = Content(strip_controls(title))
        self._box.border_subtitle = "enter accept · esc cancel"
        self._about = Static(strip_controls(about), markup=False, classes="about")
        self._input = Input(strip_controls(value), compact=True)
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        with self._box:
            yield self._input
            yield self._about

    def on_mount(self) -> None:
        self.set_focus(self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self._is_on_top:
            return
        try:
            self._accept(event.value)
        except ValueError as error:
            self._about.update(f"✗ {strip_controls(mask(str(error)))}")
            self._about.add_class("refused")
        else:
            self.dismiss()


class PaneDialog(Dialog):
    """A pane of its own, until it is closed."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,question_mark,ctrl+c", "close"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("home,g", "end(False)"),
        Binding("end,G", "end(True)"),
        Binding("enter", "choose"),
    ]

    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self.pane = pane
        pane.active = True

    def compose(self) -> ComposeResult:
        yield self.pane

    def on_key(self, event: events.Key) -> None:
        if self.pane.typed(event):
            event.stop()
            self.pane.redraw()

    def action_move(self, rows: int) -> None:
        self.pane.move(rows)
        self.pane.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self.pane.page_rows)

    def action_end(self, last: bool) -> None:
        self.pane.move_to_end(last=last)
        self.pane.redraw()

    def action_choose(self) -> None:
        if self._is_on_top:
            self.pane.choose()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_close()


class Confirm(Dialog):
    """Only `y` agrees, so that a stray Enter does no harm."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,Y", "agree"),
        Binding("n,N,escape,q,enter,ctrl+c", "close"),
    ]

    def __init__(self, question: str, about: str, agreed: Callable[[], object]) -> None:
        super().__init__()
        self._question, self._about, self._agreed = question, about, agreed

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = Content(strip_controls(self._question))
            yield Static(strip_controls(self._about), markup=False)
            yield Static(
                "[@click=screen.agree] y  yes [/]   [@click=screen.close] n  no [/]",
                classes="answers",
            )

    def action_agree(self) -> None:
        if self._is_on_top:
            self.dismiss()
            self._agreed()


class HelpPane(Pane):
    label = "Keys"

    def hint(self) -> Line:
        return keys(esc="close")

    def body(self, width: int, height: int) -> list[Line]:
        if width < 110:
            return self._groups(list(GROUPS), width)
        half = (width - 3) // 2
        left = ["Build", "Log", "Console"]
        right = [name for name in GROUPS if name not in left]
        return side_by_side(self._groups(left, half), self._groups(right, half), half)

    def _groups(self, names: list[str], width: int) -> list[Line]:
        rows = []
        for name in names:
            rows += [Line(), heading(name, width)]
            for action in GROUPS[name]:
                key = Line().left(action.shown_keys[0], 10, "accent bold")
                rows += paragraph(action.description, width, lead=key)
        return rows[1:]
