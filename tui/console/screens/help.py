"""The list of keys.

It is a `Pane` because it may stay open over a busy build, and each change under a dialog repaints
the dialog too. With `VerticalScroll` and `Static`, that sent a fifth more bytes.
"""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tui.console.actions import ACTIONS, GROUPS, Action
from tui.console.view_state import ViewState
from tui.console.widgets.dialogs import ListDialog
from tui.console.widgets.hints import key_hint
from tui.console.widgets.line import Line, heading, paragraph, side_by_side
from tui.console.widgets.pane import Pane

_LEFT_GROUPS = ["Build", "Log", "Console"]
_SCROLLING = [action for action in GROUPS["Moving"] if action.name != "back"]


class HelpPane(Pane):
    label = "Keys"

    @property
    def show_action(self) -> Action:
        return ACTIONS["help"]

    def hint(self) -> Line:
        return key_hint("esc", "close")

    def body(self, width: int, height: int) -> list[Line]:
        if width < 110:
            return _groups(list(GROUPS), width)
        half = (width - 3) // 2
        right_groups = [name for name in GROUPS if name not in _LEFT_GROUPS]
        return side_by_side(_groups(_LEFT_GROUPS, half), _groups(right_groups, half), half)


def _groups(names: list[str], width: int) -> list[Line]:
    rows = []
    for name in names:
        rows += [Line(), heading(name, width)]
        for action in GROUPS[name]:
            key = Line().left(action.key, 10, "accent bold")
            rows += paragraph(action.description, width, lead=key)
    return rows[1:]


class HelpDialog(ListDialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,question_mark", "close"),
        *(Binding(action.keys, f"move('{action.name}')") for action in _SCROLLING),
    ]

    def compose(self) -> ComposeResult:
        self._pane = HelpPane(ViewState())
        self._pane.active = True
        yield self._pane

    def action_move(self, name: str) -> None:
        self._pane.movement_commands()[name]()
        self._pane.redraw()
