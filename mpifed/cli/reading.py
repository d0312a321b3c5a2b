"""`mpifed report` and `mpifed export`, which need neither MPI nor, but for saving a model, torch."""

import json
import logging
import sys
from argparse import Namespace
from pathlib import Path

from mpifed.cli.terminal import printable, say
from mpifed.errors import BadInput, abridged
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
    if arguments.model is None:
        write_csv(arguments.folder, arguments.table, sys.stdout)
    else:
        _export_model(arguments.folder, arguments.model)
    return 0


def _export_model(folder: Path, file: Path) -> None:
    _refuse_to_replace_runs(file, "--model")
    checkpoint = read_checkpoint(folder, "Name a run's folder.") if folder.is_file() else latest_checkpoint(folder)
    if checkpoint is None:
        raise BadInput(f"{folder} holds no checkpoint.h5. Name one run's folder.")
    if json.loads(checkpoint.attributes["config"])["algorithm"]["kind"] == "local":
        raise BadInput(f"{folder} is a run of local, which never trains the global model. Export another run's.")
    import torch

    from mpifed.models.state_dicts import state_dict_of

    arrays, attributes, state = checkpoint.arrays, checkpoint.attributes, state_dict_of(checkpoint)
    inputs = {
        "input_scale": float(attributes["input_scale"]),
        "input_mean": arrays["input_mean"].tolist(),
        "input_deviation": arrays["input_deviation"].tolist(),
        "labels": json.loads(attributes["labels"]),
    }
    beside = file.with_name(f"{file.stem}.inputs.json")
    try:
        with file.open("wb") as stream:
            torch.save(state, stream)
        beside.write_text(json.dumps(inputs))
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}. Choose another --model.") from None
    log.info(
        f"Saved the global model of round {checkpoint.round} as {file}, and its input scaling and labels as {beside}."
    )
    if lost := json.loads(attributes["module"])["lost"]:
        log.warning(f"It lacks {abridged(lost)}, which is not plain data. Load it with strict=False.")
    if json.loads(attributes["config"])["model"].get("send") == "trainable":
        log.info("It holds no frozen parameters, so load it with strict=False.")


def _refuse_to_replace_runs(file: Path, flag: str) -> None:
    if file.is_dir() or (file.suffix == ".h5" and file.exists()):
        raise BadInput(f"{flag} is {file}, which is a folder or a run's own file. Name a new file.")
