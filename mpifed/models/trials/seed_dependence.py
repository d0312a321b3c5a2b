"""What a user's factory draws at random, and so would not build again for an export or under another seed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from torch import Tensor, nn

from mpifed.errors import BadInput, abridged
from mpifed.models.model import Model
from mpifed.models.state.frozen import checksums
from mpifed.models.state.state_dicts import state_dict_of
from mpifed.models.trials import locations as places
from mpifed.randomness import Purpose, derive, seeded_globally
from mpifed.storage.checkpoint import read_checkpoint
from mpifed.user_code.attributes import changed


@dataclass(frozen=True)
class Draws:
    frozen: frozenset[str] = frozenset()
    """The frozen parameters that are not sent, and that depend on the seed."""
    loose: dict[places.Path, Any] = field(default_factory=dict)
    """The values outside the state dict that depend on the seed, as another seed gives them."""


def built_with_draws(build: Callable[[], nn.Module], seed: int, send: str) -> tuple[nn.Module, Draws]:
    """Build the module, and compare it with one of another seed if its export may leave anything out."""

    def of_another_seed() -> tuple[dict[str, object], dict[places.Path, places.Place]]:
        with seeded_globally(derive(seed, Purpose.MODEL, 1)):
            other = build()
        # Copied out of their layers, so that the rest of the module is freed.
        values = {path: places.Place([place.value], 0) for path, place in places.places_of(other).items()}
        return checksums(other), values

    if send == "all":
        module = build()
        ours = places.places_of(module)
        has_arrays = any(isinstance(place.value, Tensor | np.ndarray | list | nn.Module) for place in ours.values())
        frozen, theirs = [], of_another_seed()[1] if has_arrays else {}
    else:  # a large base is never held twice
        their_checksums, theirs = of_another_seed()
        module = build()
        frozen, ours = changed(their_checksums, checksums(module)), places.places_of(module)
    loose = {path: one.value for path, one in theirs.items() if path in ours and one.content != ours[path].content}
    return module, Draws(frozenset(frozen), loose)


def check_same_draws(model: Model, init: Path, seed: int) -> None:
    """Layers that were trained on top of a random base mean nothing on another."""
    if not ((model.random_frozen or model.random_unsaved) and h5py.is_hdf5(init)):
        return
    checkpoint = read_checkpoint(init)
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
