"""Checks before the first round, which find now what would otherwise end a run, or spoil it, hours later."""

import copy
import hashlib
import logging
import math
import time
from dataclasses import replace

from mpifed.algorithms.factory import make_runner
from mpifed.algorithms.runner import Runner
from mpifed.data.federation import Federation
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.layout import Role
from mpifed.parallel.world import World
from mpifed.rounds.setup import Setup
from mpifed.rounds.topology import Topology
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import ClockState
from mpifed.schedule.policy import Policy
from mpifed.schedule.progress import check_progress
from mpifed.uploads.aggregator import Aggregator

log = logging.getLogger(__name__)
_REHEARSAL_SECONDS = 1.0
_MOST_COLOUR_CHANNELS = 4


def check_held_out_samples(experiment: Experiment, runner: Runner, federation: Federation) -> None:
    """Refuse settings that judge a model by samples or scores that the data does not give."""
    clients_hold_samples_out = len(federation.test.rows) or len(federation.validation.rows)
    if (runner.personalizes or experiment.has(Trait.PERSONAL_LAYERS)) and not clients_hold_samples_out:
        subject = f"algorithm.kind = {experiment.algorithm.kind}" if runner.algorithm.personal else "A personal model"
        raise BadInput(
            f"{subject} is judged on samples held out on each client, and there are none. Set partition.test_fraction."
        )

    keys_by_validation = [f"stop.{key}" for key in experiment.stop.by_validation]
    if experiment.run.keep_best:
        keys_by_validation.append("run.keep_best")
    if experiment.has_global_model:
        has_validation_samples = federation.has_validation_samples
    else:
        has_validation_samples = len(federation.validation.rows) > 0
    if keys_by_validation and not has_validation_samples:
        raise BadInput(
            f"{keys_by_validation[0]} is judged on validation samples, and there are none. "
            "Set partition.validation_fraction, such as 0.1, or give the data a validation split."
        )

    if experiment.stop.accuracy and federation.corpus.task == "regression":
        raise BadInput("stop.accuracy needs classes, and this task has none. Use stop.loss.")


def note_oddities(experiment: Experiment, federation: Federation) -> None:
    """Log what is allowed in the data, but may not be what the user meant."""
    if not (federation.has_test_samples or experiment.data.task):
        log.info("The data has no test samples. partition.test_fraction holds some out.")

    shape = federation.input_shape
    has_no_channels = len(shape) == 2
    seems_channels_last = len(shape) == 3 and shape[2] <= _MOST_COLOUR_CHANNELS < shape[0]
    if federation.normalize == "channel" and (has_no_channels or seems_channels_last):
        reading = "one channel" if has_no_channels else f"{shape[0]} channels"
        log.warning(
            f'Samples of shape {shape} are standardized as {reading}. If that is wrong, set data.normalize = "feature".'
        )

    empty_clients = int((federation.train.sizes + federation.unseen.sizes == 0).sum())
    if empty_clients:
        log.info(f"{empty_clients:,} clients have no training samples, and are never asked to train.")


def rehearse_schedule(experiment: Experiment, schedule: Policy, aggregator: Aggregator, topology: Topology) -> None:
    """Plan and weigh the first round. If the clients may run out, go on through the later ones for a moment."""
    stop = experiment.stop
    may_end_early = stop.epsilon or stop.by_validation
    clients_may_run_out = schedule.population.availability.can_run_out and not may_end_early
    rounds = experiment.rounds if clients_may_run_out else 1

    # A user's algorithm might keep something of the rehearsed rounds, so another is built for them.
    twin = copy.copy(aggregator)
    twin.weigher = replace(aggregator.weigher, runner=make_runner(experiment.algorithm, experiment.seed))

    if experiment.has(Trait.ASYNCHRONOUS):
        check_progress(schedule, experiment.rounds)

    give_up_at = time.monotonic() + _REHEARSAL_SECONDS
    with schedule.rehearsing():
        clock = ClockState()
        for planned in planned_rounds(schedule, rounds):
            plan = twin.weigher.completed(planned, clock)
            clock = plan.end
            topology.weigh(plan, twin)
            if plan.end.time >= (stop.sim_seconds or math.inf):
                return
            if plan.end.round < rounds and time.monotonic() > give_up_at:
                log.info(
                    "clock.availability has no period, so clients may run out. `mpifed plan` goes through all rounds."
                )
                return


def check_ranks_agree(setup: Setup, world: World) -> None:
    """Refuse ranks that hold different data or starting models. All ranks call this together."""
    model_digest = hashlib.sha256()
    for role in Role:
        for tensor in setup.model.tensors(setup.initial, role).values():
            model_digest.update(tensor.cpu().contiguous().numpy().data)

    digests = world.allgather((setup.federation.corpus.digest, model_digest.hexdigest()))
    if len({data for data, _ in digests}) > 1:
        raise BadInput("The nodes hold different data. Give them the same files, or one shared MPIFED_CACHE.")
    if len({model for _, model in digests}) > 1:
        raise BadInput(
            "The ranks built different starting models. Draw from torch's, NumPy's or Python's global "
            "generator, which mpifed seeds, or set model.init. Nodes of different kinds also need model.init."
        )
