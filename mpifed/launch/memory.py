"""How much memory a rank needs. The counts of vectors follow the code, and benchmarks/memory.py checks them."""

import logging
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from mpifed.engine.choice import choose_engine
from mpifed.engine.loader import padded_widths
from mpifed.errors import in_bytes
from mpifed.experiment.traits import Trait
from mpifed.launch.allocator import LARGEST_REUSED_BYTES
from mpifed.launch.memory_limit import node_memory_limit
from mpifed.models.trials.passes import saved_for_backward
from mpifed.recording.recorder import MOST_UPDATES_HELD
from mpifed.rounds.asynchrony.batches import result_bytes, results_a_rank
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker

log = logging.getLogger(__name__)

# These sizes are measured.
_TRACE_BYTES_PER_UPDATE = 500
_INDEX_BYTES_PER_SAMPLE = 50
_INDEX_BYTES_PER_CLIENT = 150
_OVERHEAD_BYTES_PER_CLIENT_STATE = 500
_HOLES_A_ROUND = 0.4
_MOST_HOLES_WITH_ONE_OLD_MODEL = 55


@dataclass(frozen=True)
class ScheduleLoad:
    """What a run's schedule asks of all ranks together."""

    rounds: int
    trained_clients: int
    most_updates_a_round: int
    updates: int
    old_models: int
    """The most versions of the model that clients in flight have started from."""
    most_in_flight: int
    """The most jobs that outlast a round."""


class _Need(NamedTuple):
    bytes: float
    subject: str
    cure: str


def estimate(worker: Worker, load: ScheduleLoad, ranks: int, on_gpu: bool, library_bytes: int) -> dict[str, int]:
    """Return the `memory` entry of a plan.

    `rank_bytes` is without the libraries, the data, the updates and the clients' state. `peak_bytes` is a rank's
    resident memory with all of those. It counts the data, though the ranks of a node share that. `held_bytes`,
    the results that a rank has trained ahead, are part of `rank_bytes`, or of `device_bytes` on a GPU.
    """
    if on_gpu:
        worker = _with_engine_for_gpu(worker)
    setup = worker.setup
    corpus = setup.federation.corpus
    vector_bytes = _vector_bytes(setup)
    data_bytes = corpus.x.nbytes + corpus.y.nbytes
    held = _held_results(worker, load, ranks, on_gpu)
    held_bytes = held * result_bytes(setup)
    tensor_bytes = _tensor_bytes(worker, load, ranks, held) + held_bytes

    if on_gpu:
        checkpoint_bytes = load.old_models * _version_bytes(setup)  # all are copied to the host at once
        rank_bytes = _bookkeeping_bytes(setup, load) + 3 * vector_bytes + checkpoint_bytes
        device_bytes = int(tensor_bytes + data_bytes if data_bytes <= setup.room_for_data else tensor_bytes)
    else:
        rank_bytes = int(_bookkeeping_bytes(setup, load) + tensor_bytes + _hole_bytes(setup, load))
        device_bytes = 0
    update_bytes = int(setup.aggregator.copies_of_each_update * load.most_updates_a_round * vector_bytes)
    holders, renewed = _states(setup, load.trained_clients, load.most_updates_a_round)
    state_bytes = int(_state_bytes_of_a_client(setup) * holders)

    # A round's new state stands beside the old until the round is over.
    peak_state_bytes = _state_bytes_of_a_client(setup) * (holders + renewed)
    peak_bytes = library_bytes + rank_bytes + data_bytes + (peak_state_bytes + update_bytes) / ranks
    return {
        "rank_bytes": rank_bytes,
        "data_bytes": data_bytes,
        "update_bytes": update_bytes,
        "held_bytes": held_bytes,
        "client_state_bytes": state_bytes,
        "device_bytes": device_bytes,
        "peak_bytes": int(peak_bytes),
    }


def warn_if_short(worker: Worker) -> None:
    """Warn if this node will run out of memory. The kernel kills such a process, and then nobody can say why."""
    setup = worker.setup
    world = worker.world
    clients = len(setup.policy.population.members)
    updates = setup.experiment.cohort.updates_a_round(clients)
    share_of_node = world.local_size / world.size
    vector_bytes = _vector_bytes(setup)

    states = sum(_states(setup, min(clients, updates * setup.experiment.rounds), updates))
    state_bytes = share_of_node * (_state_bytes_of_a_client(setup) * states)
    update_bytes = share_of_node * setup.aggregator.copies_of_each_update * updates * vector_bytes
    model_bytes = world.local_size * _server_vectors(setup) * vector_bytes if setup.model.device.type == "cpu" else 0
    needs = [
        _Need(state_bytes, "the clients' state", "Use more nodes, or lower partition.clients"),
        _Need(update_bytes, "a round's updates", "Use more nodes, or lower cohort.size"),
        _Need(model_bytes, "copies of the model", "Use fewer ranks a node, or a smaller [model]"),
    ]

    needed = sum(need.bytes for need in needs)
    limit = node_memory_limit()
    if needed > limit:
        largest = max(needs, key=lambda need: need.bytes)
        log.warning(
            f"This node's ranks will need over {in_bytes(needed)}, most of it for {largest.subject}, and the job has "
            f"{in_bytes(limit)} here. It may be killed for that. {largest.cure}."
        )


def _with_engine_for_gpu(worker: Worker) -> Worker:
    setup = worker.setup
    experiment = setup.experiment
    options = {"for_gpu": True, "is_asynchronous": experiment.has(Trait.ASYNCHRONOUS)}
    engine = choose_engine(experiment.run.engine, setup.model, setup.federation.input_shape, **options)
    return Worker(replace(setup, engine=engine), worker.world)


def _bookkeeping_bytes(setup: Setup, load: ScheduleLoad) -> int:
    """Return what a rank holds on the host besides tensors: indexes, rows for the trace, and compiled kernels."""
    federation = setup.federation
    indexes = _INDEX_BYTES_PER_SAMPLE * len(federation.corpus.y) + _INDEX_BYTES_PER_CLIENT * len(federation.names)
    rows = _TRACE_BYTES_PER_UPDATE * min(load.updates, MOST_UPDATES_HELD)
    return indexes + rows + setup.engine.kernel_bytes + setup.topology.library_bytes


def _held_results(worker: Worker, load: ScheduleLoad, ranks: int, on_gpu: bool) -> int:
    """Return the most results that a rank holds for later rounds, and for the one under way."""
    if not load.most_in_flight:
        return 0
    jobs_a_rank = math.ceil((load.most_in_flight + load.most_updates_a_round) / ranks)
    return min(results_a_rank(worker, ranks, on_gpu), jobs_a_rank)


def _tensor_bytes(worker: Worker, load: ScheduleLoad, ranks: int, held: int) -> float:
    """Return what a rank holds on its device besides data: frozen weights, the server's vectors, and one block."""
    setup = worker.setup
    frozen_bytes = sum(weight.nbytes for weight in setup.model.module.parameters() if not weight.requires_grad)
    server_bytes = _server_vectors(setup) * _vector_bytes(setup) + load.old_models * _version_bytes(setup)

    most_samples = setup.federation.train.sizes.max(keepdims=True)
    batch_width = int(padded_widths(most_samples, setup.experiment.local.batch_size)[0])
    jobs_at_once = max(math.ceil(load.most_updates_a_round / ranks), held)
    block_clients = min(worker.block_size(batch_width), jobs_at_once)
    block_bytes: float = block_clients * worker.client_bytes(batch_width)
    block_bytes += setup.engine.workspace_bytes(batch_width)
    if setup.engine.uses_autograd:
        block_bytes += batch_width * saved_for_backward(setup.model, setup.federation)
    return float(frozen_bytes + server_bytes + block_bytes)


def _hole_bytes(setup: Setup, load: ScheduleLoad) -> float:
    """Return the freed memory that stays with a rank, as holes in its heap.

    Old models are freed out of order, and glibc cannot fit an aligned vector into the hole of just one other. So holes
    gather round by round, until neighbours merge as fast as new ones come.
    """
    if _vector_bytes(setup) >= LARGEST_REUSED_BYTES:
        return 0  # such vectors are not on the heap
    most_holes = _MOST_HOLES_WITH_ONE_OLD_MODEL * math.sqrt(load.old_models)
    return min(_HOLES_A_ROUND * load.rounds, most_holes) * _version_bytes(setup)


def _version_bytes(setup: Setup) -> int:
    """Return the memory of one old model, with the server's vectors that its jobs have downloaded."""
    return (1 + len(setup.runner.downloaded)) * _vector_bytes(setup)


def _server_vectors(setup: Setup) -> int:
    """Return how many vectors of the model's size the server's side of a round holds."""
    in_64_bits = 8 // setup.model.dtype.itemsize
    models = 3  # the first, the present and the next
    update = 2 * in_64_bits  # its exact sum, and that sum's value
    other_sums = (2 + in_64_bits) * sum(len(part.summed) for part in setup.parts)
    optimizer = setup.server_optimizer.working_vectors
    best_model = 1 if setup.experiment.run.keep_best else 0
    return setup.topology.sums * (models + update) + setup.topology.nodes * (optimizer + best_model) + other_sums


def _states(setup: Setup, trained_clients: float, updates_a_round: float) -> tuple[float, float]:
    """Return how many clients have state in the end, and how many of them get new state in one round."""
    if setup.experiment.has(Trait.SERVERLESS):
        everyone = len(setup.policy.population.members)
        return everyone, everyone
    return trained_clients, updates_a_round


def _state_bytes_of_a_client(setup: Setup) -> int:
    names = [name for part in setup.parts for name in part.client_state if name not in part.client_numbers]
    whole_vectors = sum(not name.startswith("model.") for name in names)
    personal_layers = _vector_bytes(setup) - setup.shared_size * setup.model.dtype.itemsize
    overhead = _OVERHEAD_BYTES_PER_CLIENT_STATE if names else 0
    has_personal_models = setup.runner.personalizes or setup.topology.personalizes or setup.model.personal
    copies = 2 if setup.experiment.run.keep_best and has_personal_models else 1
    return copies * (whole_vectors * _vector_bytes(setup) + personal_layers + overhead)


def _vector_bytes(setup: Setup) -> int:
    return int(setup.initial.parameters.nbytes)
