"""mpifed's own objects, in the forms that the kernels take."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.alignment import SLACK, block_copy
from mpifed.engine.base import Batch
from mpifed.engine.compiled.program import SOLVER, ClientArrays, LayerKind, Program, SampleArrays, Workspace
from mpifed.engine.store import SampleStore
from mpifed.experiment.local import AdamW, Local, Sgd
from mpifed.ragged import Array, Groups

_WIDEST_VECTOR = 16


def make_workspace(program: Program, parameters: int, dtype: torch.dtype, batch: int, samples: int) -> Workspace:
    """For batches of up to `batch`, from clients with up to `samples`."""
    capacity = math.ceil(batch / _WIDEST_VECTOR) * _WIDEST_VECTOR
    longest = max(program.piece, capacity * max(int(program.layers["out_columns"].max()), 1))

    def zeros(*shape: int) -> Array:
        return torch.zeros(shape, dtype=dtype).numpy()  # torch aligns its memory to a cache line

    return Workspace(
        capacity,
        zeros(program.memory * capacity + SLACK),
        zeros(program.piece + SLACK),
        zeros(longest),
        np.arange(longest),
        torch.empty(3, math.ceil(parameters / _WIDEST_VECTOR) * _WIDEST_VECTOR, dtype=dtype).numpy(),
        np.empty(max(4 * samples, capacity), np.int64),
    )


def rows_of(block: Tensor) -> Array:
    """Shares its memory if the kernels can read that."""
    end = block.storage_offset() + (len(block) - 1) * block.stride(0) + block.shape[1] + SLACK
    is_readable = block.stride(1) == 1 and end * block.itemsize <= block.untyped_storage().nbytes()
    return (block if is_readable else block_copy(block)).numpy()


def solver_record(solver: Local | None, rate: float = 0, pull: float = 0, corrects: bool = False) -> Array:
    fields = {"rate": rate, "rate_decay": 1.0, "pull": pull, "corrects": corrects}
    if solver:
        fields |= {"clip_norm": solver.clip_norm or 0, "coupled_decay": solver.coupled_decay}
    match solver:
        case Sgd():
            fields |= {
                "rate_decay": solver.within_round_decay,
                "momentum": solver.momentum,
                "nesterov": solver.nesterov,
            }
        case AdamW():
            fields |= {"is_adamw": True, "decoupled_decay": solver.weight_decay}
    return np.array([tuple(fields.get(name, 0) for name in SOLVER.names or ())], SOLVER)


def clients_of(jobs: Array, train: Groups) -> ClientArrays:
    sizes = train.sizes[jobs["client"]]
    batch_sizes = np.minimum(jobs["batch_size"], sizes)
    return ClientArrays(
        jobs["key"].copy(), jobs["steps"].copy(), batch_sizes, sizes, train.starts[jobs["client"]], train.rows
    )


def stored_samples(store: SampleStore) -> SampleArrays:
    x, shape = store.x.numpy().reshape(-1), store.shape
    mean, gain = (np.pad(values.expand(shape).numpy().ravel(), (0, SLACK)) for values in (store.mean, store.gain))
    floats, pixels = (x, np.zeros(0, np.uint8)) if x.dtype.kind == "f" else (mean[:0], x.view(np.uint8))
    rows, columns = shape[-2:] if store.augments else (0, 0)
    return SampleArrays(
        floats,
        pixels,
        x.itemsize * (x.dtype.kind == "i"),
        mean,
        gain,
        rows,
        columns,
        int(store.reflects),
        *_targets(store.taught),
    )


def batch_samples(batch: Batch, identity: tuple[Array, Array]) -> SampleArrays:
    """`identity` is the mean and the gain that change nothing."""
    floats = batch.inputs.numpy().ravel()
    return SampleArrays(floats, np.zeros(0, np.uint8), 0, *identity, 0, 0, 0, *_targets(batch.targets))


def dropout_masks(program: Program, space: Workspace, keys: Iterable[int], counts: Array) -> Array:
    """For each batch, drawn by torch as it would for a module that it runs itself."""
    pitch, generator = program.masks * space.capacity, torch.Generator()
    masks = torch.from_numpy(np.empty(len(counts) * pitch + SLACK, space.memory.dtype))
    dropouts = program.layers[program.layers["kind"] == LayerKind.DROPOUT][["mask", "inputs", "kept"]].tolist()
    for number, (key, count) in enumerate(zip(keys, counts.tolist(), strict=True)):
        generator.manual_seed(key)
        for offset, size, kept in dropouts:
            start = number * pitch + offset * space.capacity
            masks[start : start + count * size].bernoulli_(kept, generator=generator)
    return masks.numpy()


def _targets(y: Tensor) -> tuple[Array, Array]:
    flat = y.numpy().ravel()
    return (
        (np.zeros(0, np.int64), flat.astype(np.float64, copy=False)) if y.is_floating_point() else (flat, np.zeros(0))
    )
