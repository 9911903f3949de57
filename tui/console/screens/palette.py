"""Finds any action by a few letters of its name.

Textual's `CommandPalette` is not used, because it crashes on keys that arrive before its list is
filled, as they do over a slow link.
"""

from collections.abc import Callable, Collection
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from tui.console.actions import ACTIONS, Action
from tui.console.widgets.dialogs import ListDialog, framed, text_input
from tui.console.widgets.line import Line
from tui.console.widgets.theme import as_rich_text


class PaletteDialog(ListDialog):
    # The input keeps the focus, so these keys are passed on to the list.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "in_list('cursor_up')"),
        Binding("down", "in_list('cursor_down')"),
        Binding("pageup", "in_list('page_up')"),
        Binding("pagedown", "in_list('page_down')"),
    ]

    def __init__(self, offered: Collection[str], perform: Callable[[str], object]) -> None:
        super().__init__()
        self._offered = [a for a in ACTIONS.values() if a.name in offered and a.name != "palette"]
        self._perform = perform
        self._list = OptionList(compact=True)
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with framed(Vertical(), "Commands", "enter run · esc close"):
            yield text_input(placeholder="Type to narrow the list")
            yield self._list

    def on_mount(self) -> None:
        self.set_focus(self.query_one(Input))
        self._show_matches("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._show_matches(event.value.lower())

    def _show_matches(self, typed: str) -> None:
        matches = [
            action
            for action in self._offered
            if all(word in f"{action.label} {action.description}".lower() for word in typed.split())
        ]
        matches.sort(key=lambda action: not action.label.lower().startswith(typed))
        nothing = Option("No such command here.", disabled=True)
        self._list.set_options([self._option(action) for action in matches] or [nothing])
        self._list.action_first()

    def _option(self, action: Action) -> Option:
        row = Line().left(action.key, 10, "accent bold").add(action.description)
        return Option(as_rich_text(row, self.app.theme), id=action.name)

    async def action_in_list(self, action: str) -> None:
        await self._list.run_action(action)

    def on_input_submitted(self) -> None:
        self._list.action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if self.is_active and event.option_id:
            self.dismiss()
            self._perform(event.option_id)
