"""From an experiment to a `Problem`, with its data, model, algorithm and schedule checked against each other."""

import hashlib
import logging
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from mpifed.aggregation.factory import make_aggregator
from mpifed.algorithms.factory import make_runner
from mpifed.algorithms.runner import Runner
from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation, federate, with_partition_resolved
from mpifed.engine.choice import choose_engine
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.models.building import build_model
from mpifed.models.layout import Role
from mpifed.parallel.devices import choose_device, visible_gpus
from mpifed.parallel.world import World
from mpifed.rounds.problem import Problem
from mpifed.rounds.shared_data import Loading, shared_corpus
from mpifed.schedule.factory import make_schedule, planned_rounds
from mpifed.schedule.work import Costs
from mpifed.stages.attacks import taught_labels
from mpifed.stages.factory import make_pipeline

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Factories:
    """Passed from Python, in place of references."""

    model: Callable[..., Any] | None = None
    data: Callable[..., Any] | None = None


def set_up(
    experiment: Experiment,
    world: World,
    factories: Factories,
    device: str | None = None,
    loading: Loading = nullcontext,
) -> Problem:
    """Every refusal that needs the data or the model happens here, on all ranks together."""
    with world.together():
        chosen = choose_device(device or experiment.run.device, world.local_rank, visible_gpus())
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        elif experiment.run.cuda_aware and not device:
            raise BadInput("run.cuda_aware is on, but torch sees no GPU. Ask for one, or remove the setting.")
    _, corpus = shared_corpus(experiment, world, factories.data, loading)
    with world.together():
        problem = _assemble(with_partition_resolved(experiment, corpus), corpus, chosen, factories, world)
    if world.size > 1:
        _check_ranks_agree(problem, world)
    return problem


def _assemble(
    experiment: Experiment, corpus: Corpus, device: torch.device, factories: Factories, world: World
) -> Problem:
    federation, runner = federate(experiment, corpus), make_runner(experiment.algorithm, experiment.seed)
    _check_algorithm(experiment, runner, federation)
    _check_stop(experiment, federation)
    _note_gaps(experiment, federation)
    model = build_model(experiment, federation, device, factories.model)
    engine = choose_engine(experiment.run.engine, model, federation.input_shape)
    initial, labels = model.weights(), taught_labels(experiment, federation)
    shared = initial.parameters[: model.layout.shared_sizes[0]]
    pipeline = make_pipeline(experiment, federation, model.layout, shared)
    sent = runner.transfer_bytes(model.layout.sent_bytes, shared.nbytes)
    costs = Costs(runner.algorithm.gradients_per_step, sent, pipeline.upload_bytes(sent), runner.algorithm.extra_steps)
    schedule = make_schedule(experiment, federation.train.sizes, federation.shares, costs)
    aggregator = make_aggregator(experiment, runner, schedule, model.layout, world)
    aggregator.initial_server_state(initial.parameters)
    # Rehearsing finds the faults of a schedule now, and not hours into the run.
    may_end_early = experiment.stop.epsilon or experiment.stop.by_validation
    can_run_out = schedule.population.availability.can_run_out and not may_end_early
    for plan in planned_rounds(schedule, experiment.rounds if can_run_out else 1):
        aggregator.weigh(plan)
        if plan.end.time >= (experiment.stop.sim_seconds or math.inf):
            break
    return Problem(experiment, federation, labels, model, initial, engine, schedule, runner, pipeline, aggregator)


def _check_algorithm(experiment: Experiment, runner: Runner, federation: Federation) -> None:
    kind, algorithm = experiment.algorithm.kind, runner.algorithm
    name = "Variance reduction" if kind == "fednova" else f"algorithm.kind = {kind}"
    if experiment.cohort.kind == "buffered" and (algorithm.client_state or not algorithm.asynchronous):
        reason = "its clients' state assumes synchronous rounds" if algorithm.client_state else "it does not say so"
        raise BadInput(f"{name} cannot be asynchronous: {reason}. Use another cohort.kind than buffered.")
    if experiment.sections_on_uploads and (algorithm.server_state or algorithm.vectors_sent != 1):
        raise BadInput(
            f"{type(algorithm).__name__} does not send exactly one vector, which is all that "
            f"[{experiment.sections_on_uploads[0]}] covers. Remove its server_state and vectors_sent, or that section."
        )
    is_personal = runner.personalizes or experiment.model.personal
    if is_personal and not (len(federation.test.rows) or len(federation.validation.rows)):
        name = name if algorithm.personal else "A personal model"
        raise BadInput(
            f"{name} is judged on samples held out on each client, and there are none. Set partition.test_fraction."
        )


def _check_stop(experiment: Experiment, federation: Federation) -> None:
    is_personal = experiment.has_only_personal_models
    has_samples = len(federation.validation.rows) if is_personal else federation.has_validation_samples
    if (keys := experiment.stop.by_validation) and not has_samples:
        raise BadInput(
            f"stop.{keys[0]} is judged on validation samples, and there are none. Set partition.validation_fraction."
        )
    if experiment.stop.accuracy and federation.corpus.task == "regression":
        raise BadInput("stop.accuracy needs classes, and this task has none. Use stop.loss.")


def _note_gaps(experiment: Experiment, federation: Federation) -> None:
    if not (federation.has_test_samples or experiment.data.task):
        log.info("The data has no test samples. partition.test_fraction holds some out.")
    if experiment.byzantine.kind == "none" and (experiment.byzantine.count or experiment.byzantine.clients):
        log.warning("Nobody attacks, because byzantine.kind is none.")
    shape = federation.input_shape
    if federation.normalize == "channel" and (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4 < shape[0])):
        reading = "one channel" if len(shape) == 2 else f"{shape[0]} channels"
        log.warning(
            f'Samples of shape {shape} are standardized as {reading}. If that is wrong, set data.normalize = "feature".'
        )
    if empty := int((federation.train.sizes == 0).sum()):
        log.info(f"{empty:,} clients have no training samples, and are never asked to train.")


def _check_ranks_agree(problem: Problem, world: World) -> None:
    start = hashlib.sha256()
    for role in Role:
        for tensor in problem.model.tensors(problem.initial, role).values():
            start.update(tensor.cpu().contiguous().numpy().data)
    found = world.allgather((problem.federation.corpus.digest, start.hexdigest()))
    if len({data for data, _ in found}) > 1:
        raise BadInput("The nodes hold different data. Give them the same files, or one shared MPIFED_CACHE.")
    if len({model for _, model in found}) > 1:
        raise BadInput(
            "The ranks built different starting models. Draw from torch's, NumPy's or Python's global "
            "generator, which mpifed seeds, or set model.init. Nodes of different kinds also need model.init."
        )
