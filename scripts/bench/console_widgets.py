"""Four framed tables, drawn by the console's own `Pane` or by one of Textual's widgets.

`console.py widgets` starts this with the name of a widget. Each press of `n` is one frame, in which
one row of each table changes. A stock widget is told of that row alone wherever it can be.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from rich.text import Text
from textual import widgets
from textual.app import App

from tui.console.view_state import ViewState
from tui.console.widgets.line import Line
from tui.console.widgets.pane import Pane
from tui.console.widgets.theme import style_of, textual_theme

TABLES, ROWS, WIDTH = 4, 18, 56


def cells(row, frame):
    """A row like a GPU's: the text, width and style of each cell. The first row changes."""
    value = frame if row == 0 else row
    return [
        (str(row), 3, "bold"),
        ("▁▂▃▄▅▆▁▂▃▄▅▆"[value % 6 :][:6], 8, "ok"),
        (f"{value % 100}%", 5, ""),
        ("━" * (value % 8), 8, "info"),
        ("62/80G", 8, "info"),
        ("381W", 6, "muted"),
        (f"frame-{frame}-" if row == 0 else "ravi", 12, ""),
    ]


def as_line(row, frame):
    line = Line()
    for text, width, style in cells(row, frame):
        line.left(text, width, style)
    return line.fit(WIDTH)


def as_text_cells(row, frame):
    texts = []
    for text, width, style in cells(row, frame):
        texts.append(Text(text, style_of("dark", style)))
        texts[-1].truncate(width, overflow="ellipsis", pad=True)
    return texts


def as_text(row, frame):
    text = Text.assemble(*as_text_cells(row, frame))
    text.truncate(WIDTH, overflow="ellipsis", pad=True)
    return text


def own_pane():
    class Table(Pane):
        pane_id, label = "gpus", "GPUs"

        def body(self, width, height):
            return [as_line(row, self.app.frame) for row in range(ROWS)]

    return Table(ViewState()), lambda table, frame: table.redraw()


def static():
    def whole(frame):
        return Text("\n").join(as_text(row, frame) for row in range(ROWS))

    return widgets.Static(whole(0)), lambda table, frame: table.update(whole(frame), layout=False)


def option_list():
    def update(table, frame):
        table.replace_option_prompt_at_index(0, as_text(0, frame))

    return widgets.OptionList(*(as_text(row, 0) for row in range(ROWS))), update


def data_table():
    class Table(widgets.DataTable):
        def on_mount(self):
            self.add_columns(*("" for _ in cells(0, 0)))
            self.add_rows(as_text_cells(row, 0) for row in range(ROWS))

    def update(table, frame):
        for column, text in enumerate(as_text_cells(0, frame)):
            table.update_cell_at((0, column), text)

    return Table(show_header=False, cell_padding=0), update


KINDS = {"Pane": own_pane, "Static": static, "OptionList": option_list, "DataTable": data_table}


class TablesApp(App):
    AUTO_FOCUS = ""
    CSS = """
    Screen { layout: grid; grid-size: 2 2; }
    Screen > * { height: 100%; }
    Static, OptionList, DataTable { border: round $primary; padding: 0 1; }
    """

    def __init__(self, kind):
        super().__init__()
        self.register_theme(textual_theme("dark"))
        self.theme, self.frame = "dark", 0
        self.tables = [KINDS[kind]() for _ in range(TABLES)]

    def compose(self):
        return (table for table, _ in self.tables)

    def key_n(self):
        self.frame += 1
        for table, update in self.tables:
            update(table, self.frame)


if __name__ == "__main__":
    TablesApp(sys.argv[1]).run()
