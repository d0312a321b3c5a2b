"""How much memory a rank needs. The counts of vectors follow the code, and benchmarks/memory.py checks them."""

import contextlib
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from mpifed.engine.choice import choose_engine
from mpifed.engine.loader import padded_widths
from mpifed.errors import in_bytes
from mpifed.models.trials.passes import saved_for_backward
from mpifed.recording.recorder import MOST_UPDATES_HELD
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker

log = logging.getLogger(__name__)
_KERNELS_BYTES, _TRACE_BYTES_AN_UPDATE = 110 * 10**6, 500
_BYTES_A_SAMPLE, _BYTES_A_CLIENT, _BYTES_A_STATE = 50, 150, 500


@dataclass(frozen=True)
class Load:
    """What the schedule asks of all ranks together."""

    trained_clients: int
    most_updates: int
    """In a round."""
    updates: int
    old_models: int


def estimate(worker: Worker, load: Load, ranks: int, on_gpu: bool) -> dict[str, int]:
    """`rank_bytes` is without the libraries and without the three that follow it."""
    setup, federation = worker.setup, worker.setup.federation
    if on_gpu:
        choice = choose_engine(setup.experiment.run.engine, setup.model, federation.input_shape, for_gpu=True)
        worker = Worker(setup := replace(setup, engine=choice), worker.world)
    data, arrays = federation.corpus.x.nbytes + federation.corpus.y.nbytes, _arrays(worker, load, ranks)
    indexes = _BYTES_A_SAMPLE * len(federation.corpus.y) + _BYTES_A_CLIENT * len(federation.names)
    others: float = indexes + _TRACE_BYTES_AN_UPDATE * min(load.updates, MOST_UPDATES_HELD)
    others += _KERNELS_BYTES * (setup.engine.name == "compiled")
    return {
        "rank_bytes": int(others + (3 * setup.initial.parameters.nbytes if on_gpu else arrays)),
        "data_bytes": data,
        "update_bytes": int(setup.aggregator.copies_of_each_update * load.most_updates * _vector(setup)),
        "client_state_bytes": _state_bytes(setup) * load.trained_clients,
        "device_bytes": int(arrays + data * (data <= setup.room_for_data)) * on_gpu,
    }


def peak_bytes(parts: dict[str, int], load: Load, ranks: int, libraries: int) -> int:
    """A rank's resident memory. It counts the data, though the ranks of a node share that."""
    # A round's new state stands beside the old until the round is over.
    state = parts["client_state_bytes"] * (1 + load.most_updates / max(load.trained_clients, 1))
    return int(libraries + parts["rank_bytes"] + parts["data_bytes"] + (state + parts["update_bytes"]) / ranks)


def warn_if_short(worker: Worker) -> None:
    """The kernel kills a process that takes too much, and then nobody can say why."""
    setup, world, clients = worker.setup, worker.world, len(worker.setup.schedule.population.members)
    updates = setup.experiment.cohort.updates_a_round(clients)
    share, vector = world.local_size / world.size, _vector(setup)
    state = _state_bytes(setup) * (min(clients, updates * setup.experiment.rounds) + updates)
    needs = {
        ("the clients' state", "Use more nodes, or lower partition.clients"): share * state,
        ("a round's updates", "Use more nodes, or lower cohort.size"): (
            share * setup.aggregator.copies_of_each_update * updates * vector
        ),
        ("copies of the model", "Use fewer ranks a node, or a smaller [model]"): (
            world.local_size * _server_vectors(setup) * vector * (setup.model.device.type == "cpu")
        ),
    }
    if (needed := sum(needs.values())) > (limit := _node_limit()):
        subject, cure = max(needs, key=needs.__getitem__)
        log.warning(
            f"This node's ranks will need over {in_bytes(needed)}, most of it for {subject}, and the job has "
            f"{in_bytes(limit)} here. It may be killed for that. {cure}."
        )


def _arrays(worker: Worker, load: Load, ranks: int) -> float:
    """Those that are on the device."""
    setup, vector = worker.setup, _vector(worker.setup)
    width = int(padded_widths(setup.federation.train.sizes.max(keepdims=True), setup.experiment.local.batch_size)[0])
    block: float = min(worker.block_size(width), -(-load.most_updates // ranks)) * worker.client_bytes(width)
    if setup.engine.name == "single":
        block += width * saved_for_backward(setup.model, setup.federation)
    old_vectors = load.old_models * (1 + len(setup.runner.summed))
    frozen = sum(one.nbytes for one in setup.model.module.parameters() if not one.requires_grad)
    return float(frozen + (_server_vectors(setup) + old_vectors) * vector + block)


def _server_vectors(setup: Setup) -> int:
    """The first, the present and the next model, the update, and each exact sum with its value in 64 bits."""
    experiment, wide = setup.experiment, 8 // setup.model.dtype.itemsize
    optimizer = setup.server_optimizer.working_vectors
    summed = sum(len(part.summed) for part in setup.parts)
    return 3 + 2 * wide + (2 + wide) * summed + optimizer + experiment.run.keep_best


def _state_bytes(setup: Setup) -> int:
    """For one client."""
    personal = _vector(setup) - setup.shared_size * setup.model.dtype.itemsize
    names = [name for part in setup.parts for name in part.client_state]
    whole = [name for name in names if not name.startswith("model.")]
    return len(whole) * _vector(setup) + personal + _BYTES_A_STATE * bool(names)


def _vector(setup: Setup) -> int:
    return int(setup.initial.parameters.nbytes)


def _granted_by_slurm() -> int:
    """In bytes, or 0. A job asks with one of --mem, --mem-per-cpu and --mem-per-gpu."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdigit() else 0

    by_cpus = number("MEM_PER_CPU") * number("CPUS_ON_NODE")
    by_gpus = number("MEM_PER_GPU") * number("GPUS_ON_NODE")
    return (number("MEM_PER_NODE") or by_cpus or by_gpus) * 2**20


def _node_limit() -> int:
    """The machine's memory, or less if SLURM or a container says so."""
    limits = [psutil.virtual_memory().total, _granted_by_slurm()]
    with contextlib.suppress(OSError):
        own = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files = [file for group in (own, *own.parents) if (file := group / "memory.max").is_file()]
        limits += [int(text) for file in files if (text := file.read_text().strip()).isdigit()]
    return min(filter(None, limits))
