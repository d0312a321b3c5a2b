"""Loading `model.init`: a state dict that torch saved, or the global model of another run."""

import json
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import nn

from mpifed.errors import BadInput, abridged, blamed_on, reading_file
from mpifed.formats.text import existing
from mpifed.models.layout import Layout, Role
from mpifed.models.model import Model
from mpifed.models.state.frozen import checksums
from mpifed.models.state.state_dicts import completed, state_dict_of
from mpifed.storage.checkpoint import read_checkpoint
from mpifed.storage.folder import CHECKPOINT
from mpifed.user_code import attributes


def starting_file(init: str) -> Path:
    """Return the file that `model.init` names. A run's folder stands for its checkpoint."""
    if not existing(init).is_dir():
        return Path(init)
    checkpoint = Path(init, CHECKPOINT)
    if not checkpoint.is_file():
        raise BadInput(f"model.init is the folder {init}, which holds no {CHECKPOINT}. Name one run's folder.")
    return checkpoint


def load_starting_weights(module: nn.Module, init: str, send: str) -> frozenset[str]:
    """Load `model.init` into the module, and return the frozen parameters to which it gave other values."""
    as_built = checksums(module)
    saved = _read_state_dict(starting_file(init))
    shared_keys = set(Layout(module, send).keys(Role.SHARED))
    with blamed_on(f"model.init, {init}, does not fit the model", "Use this model's own state dict."):
        # With all that is shared at hand, the module itself can supply constants, extra state and versions.
        state: Any = completed(saved, module) if saved.keys() >= shared_keys else saved
        if hasattr(saved, "_metadata"):
            state._metadata = saved._metadata
        module.load_state_dict(state)
    return frozenset(attributes.changed(as_built, checksums(module)))


def refuse_other_random_base(model: Model, init: str, seed: int) -> None:
    """Raise BadInput if `model.init` was trained on top of random values that it lacks, and this seed draws anew."""
    if not (model.random_frozen or model.random_unsaved):
        return
    file = starting_file(init)
    if not h5py.is_hdf5(file):
        return
    checkpoint = read_checkpoint(file)
    its_seed = json.loads(checkpoint.attributes["config"])["seed"]
    if its_seed == seed:
        return
    if model.random_unsaved:
        raise BadInput(
            f"model.init was trained with the model's {abridged(sorted(model.random_unsaved), 3)} as drawn with "
            f"seed = {its_seed}, and no state dict holds that. Set that seed, or keep it in a persistent buffer, with "
            "register_buffer, and train again."
        )
    if model.random_frozen - state_dict_of(checkpoint).keys():
        raise BadInput(
            f"model.init was trained on frozen weights that were drawn with seed = {its_seed}, and does not hold them. "
            "Set that seed, or start from the file that `mpifed export --model` writes."
        )


def refuse_unmeasured_statistics(init: str) -> None:
    """Raise BadInput if `model.init` is a run whose static statistics are still those of an untrained network."""
    file = starting_file(init)
    if h5py.is_hdf5(file) and read_checkpoint(file).lacks_statistics:
        raise BadInput(
            "model.init stopped in a round that measured no statistics for model.static_norm. "
            "Start from the file that `mpifed export --model` writes, which has them."
        )


def _read_state_dict(file: Path) -> Any:
    with reading_file(file, f"Cannot read model.init, {file}", "Save it with torch.save(model.state_dict(), FILE)."):
        if not h5py.is_hdf5(file):
            return torch.load(file, map_location="cpu", weights_only=True)
        checkpoint = read_checkpoint(file, "Name a run's folder, or its checkpoint.h5.")
        if checkpoint.has_several_models:
            raise BadInput(
                f"model.init, {file}, has a model for each cluster. Name one that `mpifed export --personal` wrote."
            )
        return state_dict_of(checkpoint)
