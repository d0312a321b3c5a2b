"""`mpifed report`. It needs neither MPI nor torch."""

import sys
from argparse import Namespace

from mpifed.cli.table_text import print_table
from mpifed.cli.terminal import say
from mpifed.reporting.report import ReportRequest, compare_runs, write_files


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
    print_table(results)
    write_files(results, faults, request)
    also = f", and the table in {request.table}" if request.table else ""
    say(f"The figures are in {request.page}{also}.", sys.stdout)
    return 0
