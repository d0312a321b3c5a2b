"""Setting a saved run up again, for the parts of an export that only its code can make."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.weighting import normalizers
from mpifed.errors import BadInput, abridged
from mpifed.experiment.loading import Draft
from mpifed.experiment.sections import with_defaults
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
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import read_columns
from mpifed.user_code.attributes import changed

_OF_THE_MODEL = ("the model's layout", "the model's frozen part")


def frozen_part(checkpoint: Checkpoint, keys: Sequence[str]) -> dict[str, Tensor]:
    with _set_up_again(checkpoint, "The frozen weights that the factory drew", _OF_THE_MODEL) as setup:
        constants = setup.model.tensors(setup.initial, Role.CONSTANT)
        return {key: constants[key].cpu() for key in keys}


@torch.no_grad()
def personal_model(checkpoint: Checkpoint, client: int) -> dict[str, Tensor]:
    """The model that the client was last scored with."""
    with _set_up_again(checkpoint, "Personal models", (*_OF_THE_MODEL, "the data", "the data's split")) as setup:
        setup = _as_it_ran(setup, checkpoint)
        state = State.from_checkpoint(checkpoint, setup)
        clients = np.array([client])
        kept = {rows.name: rows.values[0] for rows in checkpoint.client_state(clients)}
        weights = state.weights
        if setup.federation.train.sizes[client] and (kept or setup.runner.adapts):
            jobs = setup.schedule.workload.personal_jobs(checkpoint.round, clients)
            found = normalizers(setup.experiment, setup.runner.algorithm, jobs)
            blocks = Worker(setup, World()).blocks(state, jobs, found, np.arange(1), lambda _: kept)
            ((block, models),) = setup.runner.personalize(blocks)
            weights = Weights(models[0].clone(), block.personal_buffers().row(0))
        return {key: tensor.cpu().clone() for key, tensor in setup.model.tensors(weights, Role.SHARED).items()}


@contextmanager
def _set_up_again(checkpoint: Checkpoint, subject: str, unchanged: Sequence[str]) -> Iterator[Setup]:
    draft = Draft()
    draft.apply(with_defaults(json.loads(checkpoint.attributes["config"])), Path.cwd())
    draft.apply({"run": {"device": "auto", "cuda_aware": False}}, Path.cwd())
    experiment = draft.finish()
    with reproducibly(experiment, World()):
        try:
            with silenced():
                setup = set_up(experiment, World(), own=checkpoint)
        except BadInput as error:
            raise BadInput(f"{subject} are not in the checkpoint, and must be made again. {error}") from error
        stored = json.loads(checkpoint.attributes["fingerprints"])
        now = take_fingerprints(setup).inputs
        for name in unchanged:
            if stored.get(name, now[name]) != now[name]:
                raise BadInput(f"Since {checkpoint.path} was written, {name} has changed. Restore it.")
        yield setup


def _as_it_ran(setup: Setup, checkpoint: Checkpoint) -> Setup:
    """With the run's engine. Other code would make other models than the run has scored."""
    header = read_columns(checkpoint.path.with_name(TRACE), {})[0]
    now = take_fingerprints(setup).code
    if edited := changed(header.launches[-1].get("code", now), dict(now)):
        raise BadInput(f"Your code has changed since the run, in {abridged(edited, 5)}. Restore it.")
    return with_previous_engine(setup, header)
