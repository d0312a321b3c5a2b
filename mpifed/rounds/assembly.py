"""Building a `Setup` from an experiment. Every refusal that needs the data or the model happens here."""

import math
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from mpifed.algorithms.factory import make_runner, with_traits_of
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.server_optimizers.base import make_server_optimizer
from mpifed.capacity.factory import make_capacity
from mpifed.data.federation import Federation, with_partition_resolved
from mpifed.data.packing import packed
from mpifed.engine.choice import choose_engine
from mpifed.engine.transforms.batches import make_transforms
from mpifed.errors import BadInput
from mpifed.experiment import registry
from mpifed.experiment.run import Run
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.building import build_model
from mpifed.models.warm_start.federation import federation_for
from mpifed.parallel.devices import choose_device, usable_bytes, visible_accelerators
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds import preflight
from mpifed.rounds.setup import Setup
from mpifed.rounds.shared_data import Loading, shared_corpus
from mpifed.rounds.topology import Topology
from mpifed.schedule.factory import Devices, make_schedule, with_cohort_traits
from mpifed.schedule.work.rule import Costs
from mpifed.storage.checkpoint import Checkpoint
from mpifed.uploads.aggregator_factory import make_aggregator
from mpifed.uploads.attacks.attackers import taught_labels
from mpifed.uploads.pipeline_factory import make_pipeline
from mpifed.uploads.stage import Pipeline


def set_up(
    experiment: Experiment,
    world: World,
    device: str | None = None,
    loading: Loading = nullcontext,
    cache_entries: dict[str, Path] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Setup:
    """Read an experiment's data, and build its model and parts. All ranks call this together.

    Args:
        experiment: The settings.
        world: The ranks that will run it.
        device: Takes the place of `run.device`.
        loading: Is entered around the reading of data, which can take long.
        cache_entries: The cached data that earlier runs of a sweep have found.
        checkpoint: The run's own checkpoint, if the samples must be encoded as they are there.
    """
    with world.together():
        rank_device = choose_device(device or experiment.run.device, world.local_rank, *visible_accelerators())
        if experiment.run.cuda_aware and rank_device.type == "cpu" and not device:
            raise BadInput("run.cuda_aware is on, but torch sees no GPU. Ask for one, or remove the setting.")

    _, corpus = shared_corpus(experiment, world, loading, {} if cache_entries is None else cache_entries)
    with world.together():
        experiment = with_partition_resolved(experiment, corpus)
        federation = federation_for(experiment, corpus, checkpoint)

    def read_on_one_rank() -> tuple[tuple[Array, Array], Devices]:
        with loading():
            return federation.measure_inputs(), Devices.read(experiment, len(federation.names))

    standardization, client_devices = world.on_root(read_on_one_rank)
    federation = replace(federation, standardization=standardization)
    with world.together():
        setup = assemble(experiment, federation, client_devices, rank_device, world)
        if setup.transforms and checkpoint is None:  # A saved model can be scored without them.
            setup.transforms.check()
    if world.size > 1:
        preflight.check_ranks_agree(setup, world)
    return setup


def assemble(
    experiment: Experiment, federation: Federation, client_devices: Devices, device: torch.device, world: World
) -> Setup:
    """Build the model and the parts for a federation, on this rank's `device`. No rank communicates in here."""
    runner = make_runner(experiment.algorithm, experiment.seed, experiment.privacy.adds_noise, len(federation.names))
    experiment = with_cohort_traits(with_traits_of(runner, experiment))
    if experiment.data.packs:
        federation = packed(federation, experiment)
    preflight.check_held_out_samples(experiment, runner, federation)
    preflight.note_oddities(experiment, federation)

    model = build_model(experiment, federation, device)
    is_asynchronous = experiment.has(Trait.ASYNCHRONOUS)
    engine = choose_engine(experiment.run.engine, model, federation.input_shape, is_asynchronous=is_asynchronous)
    initial = model.weights()
    labels = taught_labels(experiment, federation)
    capacity = make_capacity(experiment, federation, model, labels)

    # The clock charges for what is sent, so the pipeline comes before the schedule.
    shared_parameters = initial.parameters[: model.layout.shared_sizes[0]]
    pipeline = make_pipeline(experiment, federation, model.layout, shared_parameters)
    topology: Topology = registry.part("topology", experiment.topology.kind)(experiment, federation, model)
    costs = topology.costs(_job_costs(runner, pipeline, model.layout.sent_bytes, shared_parameters.nbytes))
    costs = replace(costs, gradients_per_step=costs.gradients_per_step * experiment.local.passes)
    pricing = runner.pricing(costs, federation.train.sizes, experiment.local.batch_size)
    offer = capacity.offer(pipeline, model.layout.sent_bytes)
    policy = make_schedule(experiment, federation.train.sizes, federation.shares, costs, client_devices, pricing, offer)
    policy = topology.schedule(policy)

    aggregator = capacity.aggregator(make_aggregator(experiment, runner, policy, model.layout, world))
    aggregator.initial_server_state(initial.parameters)  # it may refuse, as when no noise reaches an epsilon
    preflight.rehearse_schedule(experiment, policy, aggregator, topology)

    return Setup(
        experiment=experiment,
        federation=federation,
        taught_labels=labels,
        model=model,
        initial=initial,
        engine=capacity.engine_choice(engine),
        capacity=capacity,
        policy=policy,
        runner=runner,
        pipeline=capacity.pipeline(pipeline),
        aggregator=aggregator,
        server_optimizer=make_server_optimizer(experiment.server),
        topology=topology,
        memory_bytes=_memory_bytes(experiment.run, device, world),
        transforms=make_transforms(experiment.data, federation, model, labels, capacity.masks_labels),
    )


def _job_costs(runner: Runner, pipeline: Pipeline, model_bytes: int, vector_bytes: int) -> Costs:
    """Return what the clock charges for a job."""
    bytes_each_way = runner.transfer_bytes(model_bytes, vector_bytes)
    return Costs(
        gradients_per_step=runner.algorithm.gradients_per_step,
        extra_steps=runner.algorithm.extra_steps,
        bytes_down=bytes_each_way,
        bytes_up=pipeline.upload_bytes(bytes_each_way),
    )


def _memory_bytes(settings: Run, device: torch.device, world: World) -> float:
    """Return what this rank may use on its device."""
    if settings.memory_gib:
        return settings.memory_gib * 2**30
    if device.type == "cpu":
        return math.inf
    return usable_bytes(device, world.local_size, world.gpu_sharers)
