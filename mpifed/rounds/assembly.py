"""From an experiment to a `Setup`, with its data, model, algorithm and schedule checked against each other."""

import hashlib
import logging
import math
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from mpifed.algorithms.factory import make_runner, with_traits_of
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.server_optimizers.base import make_server_optimizer
from mpifed.data.federation import Federation, with_partition_resolved
from mpifed.engine.choice import choose_engine
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.building import build_model
from mpifed.models.layout import Role
from mpifed.models.warm_start.federation import federation_for
from mpifed.parallel.devices import choose_device, usable_bytes, visible_accelerators
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.shared_data import Loading, shared_corpus
from mpifed.rounds.topology import Star
from mpifed.schedule.factory import Devices, make_schedule, planned_rounds
from mpifed.schedule.policy import Policy
from mpifed.schedule.work.rule import Costs
from mpifed.storage.checkpoint import Checkpoint
from mpifed.uploads.aggregator import Aggregator
from mpifed.uploads.aggregator_factory import make_aggregator
from mpifed.uploads.attacks.attackers import taught_labels
from mpifed.uploads.pipeline_factory import make_pipeline

log = logging.getLogger(__name__)


_REHEARSAL_SECONDS = 1.0


def set_up(
    experiment: Experiment,
    world: World,
    device: str | None = None,
    loading: Loading = nullcontext,
    entries: dict[str, Path] | None = None,
    own: Checkpoint | None = None,
) -> Setup:
    """Every refusal that needs the data or the model happens here, on all ranks together.

    The samples are encoded as in the run's `own` checkpoint, if it is given.
    """
    with world.together():
        chosen = choose_device(device or experiment.run.device, world.local_rank, *visible_accelerators())
        if chosen.type == "cpu" and experiment.run.cuda_aware and not device:
            raise BadInput("run.cuda_aware is on, but torch sees no GPU. Ask for one, or remove the setting.")
    _, corpus = shared_corpus(experiment, world, loading, {} if entries is None else entries)
    with world.together():
        experiment = with_partition_resolved(experiment, corpus)
        federation = federation_for(experiment, corpus, own)

    def read_once() -> tuple[tuple[Array, Array], Devices]:
        with loading():
            return federation.measure_inputs(), Devices.read(experiment, len(federation.names))

    standardization, devices = world.on_root(read_once)
    with world.together():
        setup = assemble(experiment, replace(federation, standardization=standardization), devices, chosen, world)
    if world.size > 1:
        _check_ranks_agree(setup, world)
    return setup


def assemble(
    experiment: Experiment, federation: Federation, devices: Devices, device: torch.device, world: World
) -> Setup:
    runner = make_runner(experiment.algorithm, experiment.seed)
    experiment = with_traits_of(runner.algorithm, experiment)
    _check_personal_models(experiment, runner, federation)
    _check_stop(experiment, federation)
    _note_gaps(experiment, federation)
    model = build_model(experiment, federation, device)
    engine = choose_engine(experiment.run.engine, model, federation.input_shape)
    initial, labels = model.weights(), taught_labels(experiment, federation)
    shared = initial.parameters[: model.layout.shared_sizes[0]]
    pipeline = make_pipeline(experiment, federation, model.layout, shared)
    sent = runner.transfer_bytes(model.layout.sent_bytes, shared.nbytes)
    costs = Costs(runner.algorithm.gradients_per_step, sent, pipeline.upload_bytes(sent), runner.algorithm.extra_steps)
    schedule = make_schedule(experiment, federation.train.sizes, federation.shares, costs, devices)
    aggregator = make_aggregator(experiment, runner, schedule, model.layout, world)
    aggregator.initial_server_state(initial.parameters)
    _rehearse(experiment, schedule, aggregator)
    memory = math.inf if device.type == "cpu" else usable_bytes(device, world.local_size, world.gpu_sharers)
    memory = (experiment.run.memory_gib or 0) * 2**30 or memory
    optimizer = make_server_optimizer(experiment.server)
    return Setup(
        experiment,
        federation,
        labels,
        model,
        initial,
        engine,
        schedule,
        runner,
        pipeline,
        aggregator,
        optimizer,
        Star(),
        memory,
    )


def _rehearse(experiment: Experiment, schedule: Policy, aggregator: Aggregator) -> None:
    """It finds the faults of a schedule now, and not hours into the run, as far as a moment allows."""
    may_end_early, until = (
        experiment.stop.epsilon or experiment.stop.by_validation,
        time.monotonic() + _REHEARSAL_SECONDS,
    )
    can_run_out = schedule.population.availability.can_run_out and not may_end_early
    for plan in planned_rounds(schedule, experiment.rounds if can_run_out else 1):
        aggregator.weigh(plan)
        if plan.end.time >= (experiment.stop.sim_seconds or math.inf):
            return
        if can_run_out and time.monotonic() > until and plan.end.round < experiment.rounds:
            log.info("clock.availability has no period, so clients may run out. `mpifed plan` goes through all rounds.")
            return


def _check_personal_models(experiment: Experiment, runner: Runner, federation: Federation) -> None:
    is_personal = runner.personalizes or experiment.model.personal
    if is_personal and not (len(federation.test.rows) or len(federation.validation.rows)):
        name = f"algorithm.kind = {experiment.algorithm.kind}" if runner.algorithm.personal else "A personal model"
        raise BadInput(
            f"{name} is judged on samples held out on each client, and there are none. Set partition.test_fraction."
        )


def _check_stop(experiment: Experiment, federation: Federation) -> None:
    is_personal = experiment.has(Trait.NO_GLOBAL_MODEL)
    has_samples = len(federation.validation.rows) if is_personal else federation.has_validation_samples
    keys = [f"stop.{key}" for key in experiment.stop.by_validation] + ["run.keep_best"] * experiment.run.keep_best
    if keys and not has_samples:
        raise BadInput(
            f"{keys[0]} is judged on validation samples, and there are none. Set partition.validation_fraction, "
            "such as 0.1, or give the data a validation split."
        )
    if experiment.stop.accuracy and federation.corpus.task == "regression":
        raise BadInput("stop.accuracy needs classes, and this task has none. Use stop.loss.")


def _note_gaps(experiment: Experiment, federation: Federation) -> None:
    if not (federation.has_test_samples or experiment.data.task):
        log.info("The data has no test samples. partition.test_fraction holds some out.")
    shape = federation.input_shape
    if federation.normalize == "channel" and (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4 < shape[0])):
        reading = "one channel" if len(shape) == 2 else f"{shape[0]} channels"
        log.warning(
            f'Samples of shape {shape} are standardized as {reading}. If that is wrong, set data.normalize = "feature".'
        )
    if empty := int((federation.train.sizes + federation.unseen.sizes == 0).sum()):
        log.info(f"{empty:,} clients have no training samples, and are never asked to train.")


def _check_ranks_agree(setup: Setup, world: World) -> None:
    start = hashlib.sha256()
    for role in Role:
        for tensor in setup.model.tensors(setup.initial, role).values():
            start.update(tensor.cpu().contiguous().numpy().data)
    found = world.allgather((setup.federation.corpus.digest, start.hexdigest()))
    if len({data for data, _ in found}) > 1:
        raise BadInput("The nodes hold different data. Give them the same files, or one shared MPIFED_CACHE.")
    if len({model for _, model in found}) > 1:
        raise BadInput(
            "The ranks built different starting models. Draw from torch's, NumPy's or Python's global "
            "generator, which mpifed seeds, or set model.init. Nodes of different kinds also need model.init."
        )
