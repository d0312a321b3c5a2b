"""A table of results, laid out for the terminal."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mpifed.cli.terminal import is_on_a_terminal, printable, say
from mpifed.reporting.table_files import Table

_UNLIMITED_WIDTH = 1000


def print_table(table: Table) -> None:
    """Print the table and its notes. Its cells wrap on a terminal, and never in a file."""
    layout = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(table.header()):
        heading = Text(printable(name))
        layout.add_column(heading, justify="left" if place < table.name_columns else "right", overflow="fold")
    for row in table.cells():
        layout.add_row(*(Text(printable(cell)) for cell in row))

    console = Console(width=None if is_on_a_terminal() else _UNLIMITED_WIDTH, color_system=None)
    with console.capture() as captured:
        console.print(layout)
    say("\n".join([captured.get(), *table.notes()]), sys.stdout)
