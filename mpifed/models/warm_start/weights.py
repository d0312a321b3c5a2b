"""`model.init`: a state dict that torch saved, or the global model of another run."""

from pathlib import Path
from typing import Any

import h5py
import torch
from torch import nn

from mpifed.errors import BadInput, blamed_on, reading_file
from mpifed.formats.text import existing
from mpifed.models.layout import Layout, Role
from mpifed.models.state.state_dicts import completed, state_dict_of
from mpifed.storage.checkpoint import read_checkpoint
from mpifed.storage.folder import CHECKPOINT


def starting_file(path: str) -> Path:
    if not existing(path).is_dir():
        return Path(path)
    if not Path(path, CHECKPOINT).is_file():
        raise BadInput(f"model.init is the folder {path}, which holds no {CHECKPOINT}. Name one run's folder.")
    return Path(path, CHECKPOINT)


def load_starting_weights(module: nn.Module, path: str, send: str) -> None:
    state, layout = _read(starting_file(path)), Layout(module, send)
    with blamed_on(f"model.init, {path}, does not fit the model", "Use this model's own state dict."):
        # With all that is shared at hand, the module itself can supply constants, extra state and versions.
        whole = state.keys() >= set(layout.keys(Role.SHARED))
        loaded: Any = completed(state, module) if whole else state
        if hasattr(state, "_metadata"):
            loaded._metadata = state._metadata
        module.load_state_dict(loaded)


def _read(file: Path) -> Any:
    with reading_file(file, f"Cannot read model.init, {file}", "Save it with torch.save(model.state_dict(), FILE)."):
        if h5py.is_hdf5(file):
            return state_dict_of(read_checkpoint(file, "Name a run's folder, or its checkpoint.h5."))
        return torch.load(file, map_location="cpu", weights_only=True)
