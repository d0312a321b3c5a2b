"""`mpifed report`, `export` and `evaluate`. They need no MPI, and torch only for a model."""

import json
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from mpifed.cli.terminal import printable, say
from mpifed.errors import BadInput
from mpifed.experiment.scores import has_imagined_epsilon
from mpifed.experiment.sections import with_defaults
from mpifed.parallel.launcher import launched
from mpifed.reporting.export import write_csv
from mpifed.storage.checkpoint import Checkpoint, checkpoint_in
from mpifed.storage.protection import inputs_of, refuse_to_replace

_UNLIMITED_WIDTH = 1000


def report(arguments: Namespace) -> int:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from mpifed.reporting.report import Request, compared, write_files

    request = Request(*(getattr(arguments, field.name) for field in fields(Request)))
    found, faults = compared(request)
    first, *others = found.header()
    columns = [Column(first, overflow="fold"), *(Column(name, justify="right", overflow="fold") for name in others)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in found.cells():
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, color_system=None)
    with console.capture() as drawn:
        console.print(table)
    say("\n".join([drawn.get(), *found.notes()]), sys.stdout)
    write_files(found, faults, request)
    say(
        f"The figures are in {request.page}" + f", and the table in {request.table}" * bool(request.table) + ".",
        sys.stdout,
    )
    return 0


def export(arguments: Namespace) -> int:
    if arguments.table is not None:
        if arguments.personal is not None or arguments.best:
            flag = "--best" if arguments.best else "--personal"
            raise BadInput(f"{flag} goes with --model or --adapter. Remove it.")
        write_csv(arguments.folder, arguments.table, sys.stdout)
        return 0
    if arguments.best and arguments.personal is not None:
        raise BadInput("Only the global model is kept from the best round. Remove --best or --personal.")
    checkpoint = checkpoint_in(arguments.folder, arguments.best)
    _refuse_to_replace_inputs(checkpoint, arguments.model, arguments.adapter)
    from mpifed.saved_models.exporting import save_adapter, save_model

    save = save_model if arguments.model else save_adapter
    save(checkpoint, arguments.personal, arguments.model or arguments.adapter)
    return 0


def _config_of(place: Path) -> dict[str, Any]:
    return with_defaults(json.loads(checkpoint_in(place).attributes["config"]))


def _refuse_to_replace_inputs(checkpoint: Checkpoint, model: Path | None, adapter: Path) -> None:
    inputs = inputs_of(json.loads(checkpoint.attributes["config"]))
    if model:
        refuse_to_replace(model, "--model", inputs)
        refuse_to_replace(model.with_name(f"{model.stem}.inputs.json"), "--model", inputs)
        return
    for key, path in inputs:
        # transformers would apply an adapter in the model's folder whenever it loads the model.
        if key == "model.name" and adapter.exists() and adapter.samefile(path):
            raise BadInput(f"--adapter is {adapter}, which the run reads as model.name. Name a new folder.")
    for name in ("adapter_model.safetensors", "adapter_config.json"):
        refuse_to_replace(adapter / name, "--adapter", inputs)


def evaluate(arguments: Namespace) -> int:
    if arguments.file is None:
        raise BadInput("evaluate needs a run's folder. Write `mpifed evaluate DIR`.")
    if launched()[1]:
        return 0
    from mpifed.saved_models.scoring import score_saved_model

    scores = score_saved_model(arguments.file, arguments.overrides, arguments.best, arguments.accept_changes)
    if "epsilon" in scores and has_imagined_epsilon(_config_of(arguments.file)):
        scores["imagined_epsilon"] = scores.pop("epsilon")
    width = max(map(len, scores))
    lines = [f"{name:<{width}}  {value if name == 'round' else format(value, '.4g')}" for name, value in scores.items()]
    say(json.dumps(scores, indent=2) if arguments.json else "\n".join(lines), sys.stdout)
    return 0
