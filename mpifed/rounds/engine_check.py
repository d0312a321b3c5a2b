"""Checking a run's engine on the real device, before the first round."""

import logging
from dataclasses import replace

import torch

from mpifed.engine.choice import choose_engine
from mpifed.engine.comparison import disagreement
from mpifed.engine.loader import BatchLoader
from mpifed.engine.store import SampleStore
from mpifed.engine.vmapped.module import Unshareable, first_sentence
from mpifed.errors import BadInput
from mpifed.parallel.world import World
from mpifed.rounds.setup import Setup

log = logging.getLogger(__name__)


def with_engine_checked(setup: Setup, world: World) -> Setup:
    """Fall back to the single engine, unless the chosen one agrees with it on every rank. All call this together."""
    if setup.engine.start_for_check is None:
        return setup
    with world.together():
        own_fault = _fault(setup)
    fault = next(filter(None, world.allgather(own_fault)), None)
    if fault is None:
        return setup

    name = setup.engine.name
    if setup.experiment.run.engine != "auto":
        raise BadInput(f"run.engine is {name}, which fails its check, because {fault}. Set run.engine = auto.")
    log.warning(f"The {name} engine fails its check, because {fault}. The single engine takes its place.")
    single = choose_engine("single", setup.model, setup.federation.input_shape)
    return replace(setup, engine=replace(single, reason=f"the {name} one has failed its check, because {fault}"))


def _fault(setup: Setup) -> str | None:
    """Return why this rank cannot trust the engine, if so."""
    assert setup.engine.start_for_check
    federation = setup.federation
    store = SampleStore(federation, setup.model, augment=False, training_labels=setup.taught_labels, room=0)
    loader = BatchLoader(store, federation.train, poll=lambda: None)
    try:
        with torch.no_grad():
            different = disagreement(setup.engine.start_for_check(loader), setup.model, setup.initial, loader)
    except Unshareable as obstacle:
        return str(obstacle)
    except RuntimeError as error:  # A device may lack a kernel, or the memory for three clients.
        return f'torch says "{first_sentence(error)}"'
    return different and f"its {different} differ from those of the single engine"
