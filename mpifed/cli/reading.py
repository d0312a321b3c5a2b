"""`mpifed report` and `mpifed export`, which need neither MPI nor, but for saving a model, torch."""

import logging
import sys
from argparse import Namespace
from pathlib import Path

from mpifed.cli.terminal import printable, say
from mpifed.errors import BadInput
from mpifed.reporting.export import write_csv
from mpifed.storage.checkpoint import latest_checkpoint, read_checkpoint
from mpifed.storage.reading import warn_of

log = logging.getLogger(__name__)
_UNLIMITED_WIDTH = 1000


def report(arguments: Namespace) -> int:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from mpifed.reporting.comparison import Comparison
    from mpifed.reporting.page import write_page
    from mpifed.reporting.runs import load_series

    folders = arguments.folders
    page = arguments.out or (folders[0] if len(folders) == 1 and folders[0].is_dir() else Path()) / "report.html"
    _refuse_to_replace_runs(page, "--out")
    series, faults = load_series(folders)
    warn_of(faults)
    comparison = Comparison(series, arguments.target)
    first, *others = comparison.header()
    columns = [Column(first, overflow="fold"), *(Column(name, justify="right", overflow="fold") for name in others)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in comparison.cells():
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, color_system=None)
    with console.capture() as drawn:
        console.print(table)
    say("\n".join([drawn.get(), *comparison.notes()]), sys.stdout)
    write_page(comparison, faults, page, arguments.figures)
    say(f"The figures are in {page}.", sys.stdout)
    return 0


def export(arguments: Namespace) -> int:
    folder = arguments.folder
    if arguments.table is not None:
        if arguments.personal is not None:
            raise BadInput("--personal goes with --model or --adapter. Remove it.")
        write_csv(folder, arguments.table, sys.stdout)
        return 0
    if arguments.model:
        _refuse_to_replace_runs(arguments.model, "--model")
    checkpoint = read_checkpoint(folder, "Name a run's folder.") if folder.is_file() else latest_checkpoint(folder)
    if checkpoint is None:
        raise BadInput(f"{folder} holds no checkpoint.h5. Name one run's folder.")
    from mpifed.launch.saved_models import save_adapter, save_model

    save = save_model if arguments.model else save_adapter
    save(checkpoint, arguments.personal, arguments.model or arguments.adapter)
    return 0


def _refuse_to_replace_runs(file: Path, flag: str) -> None:
    if file.is_dir() or (file.suffix == ".h5" and file.exists()):
        raise BadInput(f"{flag} is {file}, which is a folder or a run's own file. Name a new file.")
