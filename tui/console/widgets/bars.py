"""The bars around the panes: the header, the row of tabs, and the footer with the keys."""

from collections.abc import Callable, Collection
from functools import cache

from textual import events

from tui.console.actions import ACTIONS, Action
from tui.console.widgets.canvas import Canvas
from tui.console.widgets.hints import action_hints
from tui.console.widgets.line import Line
from tui.console.widgets.pane import Pane


class HeaderBar(Canvas):
    def __init__(self, rows_for_width: Callable[[int], list[Line]]) -> None:
        super().__init__()
        self._rows_for_width = rows_for_width

    def draw(self, width: int, height: int) -> list[Line]:
        title, *rest = (Line(" ").extend(row) for row in self._rows_for_width(width - 2))
        return [title.fit(width).with_role("band"), *rest]


class _ButtonBar(Canvas):
    """One row of labels, each of which performs an action when it is clicked."""

    def __init__(self) -> None:
        super().__init__()
        self._targets: list[tuple[range, str]] = []

    def _row(self, buttons: list[tuple[str, Line]]) -> Line:
        """Each button is the name of its action, which is empty for a gap, and its label."""
        line, self._targets = Line(), []
        for name, label in buttons:
            self._targets.append((range(line.width, line.width + label.width), name))
            line.extend(label)
        return line

    def on_click(self, event: events.Click) -> None:
        for cells, name in self._targets:
            if name and event.x in cells:
                self.post_message(self.ActionChosen(name))


@cache
def _footer_label(action: Action) -> Line:
    # `+` shares the word "jobs" with the `-` that follows it.
    if action.name == "more_jobs":
        return Line(" +", "accent bold")
    return Line(" ").extend(action_hints(action.name)).add(" ")


class FooterBar(_ButtonBar):
    """As many of the offered actions as fit, chosen by rank. Those of rank 0 go on the right."""

    def __init__(self, offered: Callable[[], Collection[str]]) -> None:
        super().__init__()
        self._offered = offered

    def draw(self, width: int, height: int) -> list[Line]:
        offered = self._offered()
        ranked = [a for a in ACTIONS.values() if a.rank is not None and a.name in offered]
        room, kept = width, set()
        for action in sorted(ranked, key=lambda action: action.rank or 0):
            if (needed := _footer_label(action).width) > room:
                break
            room -= needed
            kept.add(action)
        left = [(a.name, _footer_label(a)) for a in ranked if a in kept and a.rank != 0]
        right = [(a.name, _footer_label(a)) for a in ranked if a in kept and a.rank == 0]
        return [self._row([*left, ("", Line(" " * room)), *right]).with_role("band")]


class TabBar(_ButtonBar):
    """Shown when there is room for only one pane at a time."""

    def __init__(self, panes: list[Pane]) -> None:
        super().__init__()
        self.panes = panes

    def draw(self, width: int, height: int) -> list[Line]:
        buttons = []
        for pane in self.panes:
            tab = pane.tab(shown=False)
            label = tab.with_role("selected") if pane.display else tab
            buttons += [(pane.show_action.name, label), ("", Line(" "))]
        return [self._row(buttons)]
