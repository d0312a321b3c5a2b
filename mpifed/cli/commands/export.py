"""`mpifed export`. It needs no MPI, and torch only for a model."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from mpifed.errors import BadInput
from mpifed.reporting.csv_export import write_csv
from mpifed.storage.checkpoint import checkpoint_in
from mpifed.storage.protection import inputs_of, refuse_to_replace

Inputs = list[tuple[str, Path]]
"""The files that a run reads, each with its key."""


def export(arguments: Namespace) -> int:
    """Print a table as CSV, or save a model or its adapter."""
    if arguments.table is not None:
        _export_table(arguments)
    else:
        _export_weights(arguments)
    return 0


def _export_table(arguments: Namespace) -> None:
    given = {"--best": arguments.best or None, "--personal": arguments.personal, "--capacity": arguments.capacity}
    for flag, value in given.items():
        if value is not None:
            raise BadInput(f"{flag} goes with --model or --adapter. Remove it.")
    write_csv(arguments.folder, arguments.table, sys.stdout)


def _export_weights(arguments: Namespace) -> None:
    checkpoint = checkpoint_in(arguments.folder)
    if arguments.best:
        checkpoint = checkpoint.best(personal=arguments.personal is not None)
    inputs = inputs_of(json.loads(checkpoint.attributes["config"]))
    if arguments.model:
        _check_model_file(arguments.model, inputs)
    else:
        _check_adapter_folder(arguments.adapter, inputs)

    from mpifed.saved_models.exporting import save_adapter, save_model

    if arguments.model:
        save_model(checkpoint, arguments.personal, arguments.model, arguments.capacity)
    else:
        save_adapter(checkpoint, arguments.personal, arguments.adapter, arguments.capacity)


def _check_model_file(file: Path, inputs: Inputs) -> None:
    refuse_to_replace(file, "--model", inputs)
    refuse_to_replace(file.with_name(f"{file.stem}.inputs.json"), "--model", inputs)


def _check_adapter_folder(folder: Path, inputs: Inputs) -> None:
    for key, path in inputs:
        # transformers would apply an adapter in the model's folder whenever it loads the model.
        if key == "model.name" and folder.exists() and folder.samefile(path):
            raise BadInput(f"--adapter is {folder}, which the run reads as model.name. Name a new folder.")
    for name in ("adapter_model.safetensors", "adapter_config.json"):
        refuse_to_replace(folder / name, "--adapter", inputs)
