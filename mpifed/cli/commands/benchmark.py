"""`mpifed benchmark`. Showing the stored results needs neither MPI nor torch."""

import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mpifed.benchmarking.entries import STANDARD_METHODS, Entry, entries_of
from mpifed.benchmarking.figure import check_figure_file, save_figure
from mpifed.benchmarking.results import RESULTS, beside_stored, results_of, save_results, stored_results
from mpifed.benchmarking.standings import standings_of
from mpifed.benchmarking.tables import FullTable, MeasureTable
from mpifed.benchmarking.task import Task
from mpifed.cli.launching import on_all_ranks
from mpifed.cli.sweeping import run_all
from mpifed.cli.table_text import print_table
from mpifed.cli.terminal import is_first_process, say
from mpifed.errors import EXIT_STATUS, BadInput, writing_files
from mpifed.parallel.world import World
from mpifed.reporting.table_files import check_table_file, save_table
from mpifed.storage.protection import inputs_of, refuse_to_replace

log = logging.getLogger(__name__)


def benchmark(arguments: Namespace) -> int:
    """Run any methods that the arguments name, and show the standings."""
    if arguments.file or arguments.standard:
        return on_all_ranks(_run_and_show, arguments)
    if arguments.overrides:
        raise BadInput(f"{arguments.overrides[0]} has no effect on stored results. Name a file of methods to run.")
    task = Task.read(arguments.task)
    _check_files(task, [], arguments)
    results = stored_results(task)
    if is_first_process():
        _show(task, results, arguments)
    return 0


def _run_and_show(arguments: Namespace, world: World) -> int:
    with world.together():
        task = Task.read(arguments.task)
        entries = entries_of(task, STANDARD_METHODS, arguments.overrides) if arguments.standard else []
        if arguments.file:
            entries += entries_of(task, arguments.file, arguments.overrides)
        _check_files(task, entries, arguments)

    out = arguments.out or Path("runs/benchmark", task.name)
    if world.rank == 0:
        log.info(f"{len(entries):,} runs go to {out}. All are checked before the first one starts.")
    status = run_all([entry.run for entry in entries], out, arguments, world)
    if status == EXIT_STATUS["finished"]:
        world.on_root(lambda: _show(task, _results(task, entries, out, arguments.standard), arguments))
    return status


def _check_files(task: Task, entries: Sequence[Entry], arguments: Namespace) -> None:
    """Refuse a table or a figure before the runs, and not hours later."""
    inputs = list({file for entry in entries for file in inputs_of(entry.run.experiment.model_dump())})
    inputs += [file for settings in task.populations.values() for file in inputs_of(settings)]
    if task.stored_results:
        inputs.append(("the stored results", task.stored_results))
    if arguments.table:
        check_table_file(arguments.table)
        refuse_to_replace(arguments.table, "--table", inputs)
    if arguments.figure:
        check_figure_file(arguments.figure)
        refuse_to_replace(arguments.figure, "--figure", inputs)


def _results(task: Task, entries: Sequence[Entry], out: Path, has_standard_methods: bool) -> pd.DataFrame:
    results = results_of(task, entries, out)
    with writing_files(out / RESULTS, "Make room for it, and repeat the command."):
        save_results(results, out / RESULTS)
    return results if has_standard_methods else beside_stored(task, results)


def _show(task: Task, results: pd.DataFrame, arguments: Namespace) -> None:
    standings = standings_of(results)
    table = MeasureTable(task, standings, arguments.measure) if arguments.measure else FullTable(task, standings)
    print_table(table)
    if arguments.table:
        with writing_files(arguments.table, "Choose another --table."):
            save_table(table, arguments.table)
        say(f"The table is in {arguments.table}.", sys.stdout)
    if arguments.figure:
        with writing_files(arguments.figure, "Choose another --figure."):
            save_figure(task, standings, arguments.figure)
        say(f"The figure is in {arguments.figure}.", sys.stdout)
