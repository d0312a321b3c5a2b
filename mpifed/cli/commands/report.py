"""`mpifed report`. It needs neither MPI nor torch."""

import sys
from argparse import Namespace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mpifed.cli.terminal import printable, say
from mpifed.reporting.report import ReportRequest, compare_runs, write_files
from mpifed.reporting.table import ResultsTable

_UNLIMITED_WIDTH = 1000


def report(arguments: Namespace) -> int:
    """Print the table of the runs, and write the page."""
    request = ReportRequest(
        arguments.folders,
        out=arguments.out,
        target=arguments.target,
        figures=arguments.figures,
        table=arguments.table,
        tuned=arguments.tuned,
        at=arguments.at,
        columns=arguments.columns,
    )
    results, faults = compare_runs(request)
    say("\n".join([_as_text(results), *results.notes()]), sys.stdout)
    write_files(results, faults, request)
    also = f", and the table in {request.table}" if request.table else ""
    say(f"The figures are in {request.page}{also}.", sys.stdout)
    return 0


def _as_text(results: ResultsTable) -> str:
    """Lay the table out. Its cells wrap on a terminal, and never in a file."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    series, *others = results.header()
    table.add_column(series, overflow="fold")
    for name in others:
        table.add_column(name, justify="right", overflow="fold")
    for row in results.cells():
        table.add_row(*(Text(printable(cell)) for cell in row))

    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return captured.get()
