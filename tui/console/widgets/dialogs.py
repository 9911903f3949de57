"""Notifications and questions that appear over the panes. They use Textual's own widgets."""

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
from tui.base.text import strip_controls
from tui.console.widgets.safe_text import safe_text


def notify(widget: Widget, message: str) -> None:
    widget.notify(safe_text(message), markup=False, timeout=4)


def notify_error(widget: Widget, error: StokerError) -> None:
    widget.notify(safe_text(str(error)), markup=False, severity="error", timeout=12)


def framed(box: Widget, title: str, key_hints: str = "") -> Widget:
    """Give `box` a dialog's border."""
    box.add_class("dialog")
    box.border_title, box.border_subtitle = Content(safe_text(title)), key_hints
    return box


def text_input(value: str = "", placeholder: str = "") -> Input:
    field = Input(value, placeholder, compact=True)
    # Each blink would be sent to the terminal.
    field.cursor_blink = False
    return field


class Dialog(ModalScreen[None]):
    """Keys that arrive in a burst can reach a closed dialog, so handlers check `is_active`."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", priority=True)]

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()


class ListDialog(Dialog):
    """A dialog with nothing to lose, so a click outside it closes it too."""

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_close()


class Prompt(Dialog):
    """Asks for a line of text. `accept` refuses one by raising `ValueError` with the reason."""

    def __init__(self, title: str, about: str, value: str, accept: Callable[[str], object]) -> None:
        super().__init__()
        self._title, self._accept = title, accept
        self._about = Static(safe_text(about), markup=False, classes="about")
        self._input = text_input(strip_controls(value))

    def compose(self) -> ComposeResult:
        with framed(Vertical(), self._title, "enter accept · esc cancel"):
            yield self._input
            yield self._about

    def on_mount(self) -> None:
        self.set_focus(self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self.is_active:
            return
        try:
            self._accept(event.value)
        except ValueError as error:
            self._about.update(f"✗ {safe_text(str(error))}")
            self._about.add_class("refused")
        else:
            self.dismiss()


class Confirm(Dialog):
    """Only `y` agrees, so that pressing Enter by accident does no harm."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,Y", "agree"),
        Binding("n,N,q,enter", "close"),
    ]

    def __init__(self, question: str, about: str, on_agree: Callable[[], object]) -> None:
        super().__init__()
        self._question, self._about, self._agreed = question, about, on_agree

    def compose(self) -> ComposeResult:
        with framed(Vertical(), self._question):
            yield Static(safe_text(self._about), markup=False)
            yield Static(
                "[@click=screen.agree] y  yes [/]   [@click=screen.close] n  no [/]",
                classes="answers",
            )

    def action_agree(self) -> None:
        if self.is_active:
            self.dismiss()
            self._agreed()
