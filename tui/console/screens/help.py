"""The list of keys."""

from typing import ClassVar

from rich.console import Group
from rich.rule import Rule
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from tui.console.actions import GROUPS
from tui.console.widgets.dialogs import ListDialog, framed
from tui.console.widgets.theme import role_style

_LEFT_GROUPS = ["Build", "Log", "Console"]


class HelpDialog(ListDialog):
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,question_mark", "close"),
        Binding("k", "focused.scroll_up"),
        Binding("j", "focused.scroll_down"),
        Binding("space", "focused.page_down"),
        Binding("g", "focused.scroll_home"),
        Binding("G", "focused.scroll_end"),
    ]

    def compose(self) -> ComposeResult:
        right_groups = [name for name in GROUPS if name not in _LEFT_GROUPS]
        with framed(VerticalScroll(), "Keys", "esc close"):
            for names in (_LEFT_GROUPS, right_groups):
                yield Static(Group(*map(self._group, names)))

    def _group(self, name: str) -> Group:
        theme = self.app.theme
        table = Table.grid()
        table.add_column(width=10, style=role_style(theme, "accent bold"))
        for action in GROUPS[name]:
            table.add_row(Text(action.key), Text(action.description))
        title = Text(name, role_style(theme, "muted bold"))
        return Group(Rule(title, style=role_style(theme, "faint"), align="left"), table, "")
