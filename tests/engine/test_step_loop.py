"""The loop of local steps never waits for the device, which is what lets a GPU run ahead of the host."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import ALGORITHMS, BLOBS, MODELS
from helpers import layered

from mpifed.engine.choice import choose_engine
from mpifed.parallel.world import World
from mpifed.rounds.assembly import set_up
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import planned_rounds


@pytest.mark.parametrize("engine", ["stacked", "single"])
@pytest.mark.parametrize(
    "name",
    [
        "fednova_everything",
        "fednova_adamw",
        "scaffold",
        "pfedme",
        "perfedavg_hessian_free",
        "dropout",
        "lenet",
    ],
)
def test_the_step_loop_never_reads_a_value_or_leaves_the_device(engine, name):
    """Tensors on the meta device have no values, and refuse to meet those of the CPU."""
    setup = set_up(layered(BLOBS, (ALGORITHMS | MODELS)[name]), World())
    model = replace(setup.model, device=torch.device("meta"))
    chosen = choose_engine(engine, model, setup.federation.input_shape)
    setup = replace(setup, model=model, initial=model.weights(), engine=chosen)
    worker = Worker(setup, World())
    jobs = next(planned_rounds(setup.policy, 1)).used
    worker.loader.store.augments = name == "lenet"
    blocks = worker.blocks(State.initial(setup), jobs, jobs["steps"], np.arange(len(jobs)), lambda _: {})
    with torch.no_grad():
        done = list(setup.runner.train(blocks))
    assert done and all(update.delta.is_meta and update.delta.shape == block.start.shape for block, update in done)
