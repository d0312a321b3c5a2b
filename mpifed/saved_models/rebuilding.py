"""Setting a saved run up again, for the tensors of an export that only its code can make."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.errors import BadInput, abridged
from mpifed.evaluation.personal_models import personal_models
from mpifed.models.layout import Role
from mpifed.models.model import Weights
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.resuming.fingerprints import take_fingerprints
from mpifed.resuming.previous_run import with_previous_engine
from mpifed.rounds.assembly import set_up
from mpifed.rounds.reproducibility import reproducibly
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.saved_models.stored_run import DATA, MODEL, SPLIT, refuse_changed_inputs, stored_experiment
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header
from mpifed.storage.reading import read_header
from mpifed.user_code.attributes import changed


def frozen_part(checkpoint: Checkpoint, keys: Sequence[str]) -> dict[str, Tensor]:
    """Return those entries of the state dict, as the model's factory draws them with the run's seed."""
    with set_up_again(checkpoint, "The frozen weights that the factory drew", unchanged=MODEL) as setup:
        constants = setup.model.tensors(setup.initial, Role.CONSTANT)
        return {key: constants[key].cpu() for key in keys}


@torch.no_grad()
def personal_model(checkpoint: Checkpoint, client: int) -> dict[str, Tensor]:
    """Return the model that the client was last scored with, by running the algorithm's personalization again."""
    with set_up_again(checkpoint, "Personal models", unchanged=(*MODEL, DATA, SPLIT)) as setup:
        header = read_header(checkpoint.path.with_name(TRACE))
        _refuse_changed_code(setup, header)
        setup = with_previous_engine(setup, header)
        tensors = setup.model.tensors(_personal_weights(setup, checkpoint, client), Role.SHARED)
        return {key: tensor.cpu().clone() for key, tensor in tensors.items()}


def _personal_weights(setup: Setup, checkpoint: Checkpoint, client: int) -> Weights:
    state = State.from_checkpoint(checkpoint, setup)
    worker = Worker(setup, World())
    state = replace(state, models=(state.models[setup.topology.node_of(worker, state, client)],))
    clients = np.array([client])
    kept = {rows.name: rows.values[0] for rows in checkpoint.client_state(clients)}
    has_samples = setup.federation.train.sizes[client] > 0
    if not (has_samples and (kept or setup.runner.adapts)):
        return state.weights
    ((block, models),) = personal_models(worker, state, clients, np.arange(1), lambda _: kept)
    return Weights(models[0].clone(), block.personal_buffers().row(0))


@contextmanager
def set_up_again(checkpoint: Checkpoint, subject: str, unchanged: Sequence[str]) -> Iterator[Setup]:
    """Yield the run's setup, if the fingerprints `unchanged` are still its own. `subject` says what it is for."""
    experiment = stored_experiment(checkpoint)
    with reproducibly(experiment, World()):
        try:
            with silenced():
                setup = set_up(experiment, World(), checkpoint=checkpoint)
        except BadInput as error:
            raise BadInput(f"{subject} are not in the checkpoint, and must be made again. {error}") from error
        refuse_changed_inputs(setup, checkpoint, unchanged)
        yield setup


def _refuse_changed_code(setup: Setup, header: Header) -> None:
    """Other code would make other models than the run has scored."""
    now = take_fingerprints(setup).code
    stored = header.launches[-1].get("code", now)
    if edited := changed(stored, dict(now)):
        raise BadInput(f"Your code has changed since the run, in {abridged(edited, 5)}. Restore it.")
