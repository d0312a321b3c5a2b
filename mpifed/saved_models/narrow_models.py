"""The exports that `[capacity]` and `model.static_norm` add work to. Each sets the saved run up again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpifed.capacity.levelled import Levelled
from mpifed.errors import BadInput, abridged
from mpifed.evaluation.levels import weights_for
from mpifed.evaluation.static_norm import with_statistics
from mpifed.experiment.capacity import level_name
from mpifed.models.layout import Role
from mpifed.models.model import Weights
from mpifed.parallel.world import World
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.saved_models.rebuilding import set_up_again
from mpifed.saved_models.stored_run import DATA, MODEL, SPLIT
from mpifed.storage.checkpoint import Checkpoint

_ALL_INPUTS = (*MODEL, DATA, SPLIT)


def static_statistics(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Return the statistics that an evaluation of the checkpoint's round would measure, by their keys."""
    with set_up_again(checkpoint, "The statistics of model.static_norm", _ALL_INPUTS) as setup:
        state = with_statistics(Worker(setup, World()), State.from_checkpoint(checkpoint, setup))
        return _statistics_in(state.weights, setup)


def cut_to_level(checkpoint: Checkpoint, whole: Mapping[str, Any], level: float) -> dict[str, Any]:
    """Return the global model's state dict as `accuracy_at_LEVEL` has scored it."""
    is_static = checkpoint.decoded("config")["model"].get("static_norm")
    with set_up_again(checkpoint, "Slices", _ALL_INPUTS if is_static else MODEL) as setup:
        capacity = setup.capacity
        assert isinstance(capacity, Levelled)
        widths = {level_name(width): width for width in capacity.levels}
        if level_name(level) not in widths:
            raise BadInput(f"The run has no level {level:g}. Choose one of {abridged(widths)}.")
        portion = capacity.leading(widths[level_name(level)])
        if is_static and portion.width < 1:
            weights = State.from_checkpoint(checkpoint, setup).weights
            measured = _statistics_in(weights_for(Worker(setup, World()), capacity, weights, portion), setup)
            # The counts of batches are the whole model's.
            whole = {**whole, **{key: values for key, values in measured.items() if values.is_floating_point()}}
        return capacity.cut_state(whole, portion)


def cut_to_client(checkpoint: Checkpoint, whole: Mapping[str, Any], client: int) -> dict[str, Any]:
    """Return a client's state dict as it was last scored, which is as its next job would hold it."""
    with set_up_again(checkpoint, "Slices", _ALL_INPUTS) as setup:
        capacity = setup.capacity
        assert isinstance(capacity, Levelled)
        if not setup.federation.train.sizes[client]:
            return dict(whole)
        clock = State.from_checkpoint(checkpoint, setup).clock
        (portion,) = capacity.portions(setup.policy.workload.personal_jobs(clock, np.array([client])))
        return capacity.cut_state(whole, portion)


@torch.no_grad()
def _statistics_in(weights: Weights, setup: Setup) -> dict[str, Tensor]:
    model = setup.model
    tensors = model.tensors(weights, Role.SHARED)
    return {
        key: tensor.cpu().clone() for key, tensor in tensors.items() if model.layout.first_names[key] in model.static
    }
