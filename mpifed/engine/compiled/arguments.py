"""mpifed's own objects, in the forms that the kernels take."""

import math
import mmap

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.alignment import SLACK, block_copy
from mpifed.engine.base import Batch, Descent
from mpifed.engine.compiled.program import (
    MOST_LANES,
    SOLVER,
    ClientArrays,
    KeptState,
    LayerKind,
    Program,
    SampleArrays,
    Workspace,
)
from mpifed.engine.compiled.translation import as_records
from mpifed.engine.solvers import FIRST_MOMENT, SECOND_MOMENT, STEPS_TAKEN, VELOCITY
from mpifed.engine.store import SampleStore
from mpifed.experiment.local import AdamW, SolverSettings
from mpifed.ragged import Array, Groups

SHUFFLING_ROOM = 4
"""A shuffle needs room for this many times the client's samples."""


def make_workspace(program: Program, parameters: int, dtype: torch.dtype, batch_size: int, samples: int) -> Workspace:
    """Return a workspace for batches of up to `batch_size`, from clients with up to that many samples."""
    capacity = _in_whole_vectors(batch_size)
    convolves = np.isin(program.layers["kind"], (LayerKind.CONVOLUTION, LayerKind.WINOGRAD))
    longest_run = capacity * (int(program.layers["out_columns"][convolves].max(initial=0)) + 1)
    most_rows = max(program.longest_side, longest_run) + SLACK

    # An anonymous map is aligned, and takes memory only where a batch reaches.
    def zeros(size: int) -> Array:
        pages = mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY)
        return torch.frombuffer(pages, dtype=dtype).numpy()

    return Workspace(
        capacity=capacity,
        memory=zeros(program.memory_size * capacity + SLACK),
        gradient_piece=zeros(program.piece_size + SLACK),
        zeros=zeros(most_rows),
        arange=np.arange(most_rows),
        solver_state=torch.empty(3, _in_whole_vectors(parameters), dtype=dtype).numpy(),
        order=np.empty(max(SHUFFLING_ROOM * samples, capacity), np.int64),
    )


def workspace_bytes(program: Program, parameters: int, dtype: torch.dtype, batch_size: int) -> int:
    """Return what the threads' workspaces take once they have trained on such batches, and predicted."""
    capacity = _in_whole_vectors(max(batch_size, program.predicted_at_once))
    values = program.memory_size * capacity + program.piece_size + parameters
    return torch.get_num_threads() * values * dtype.itemsize


def readable_rows(block: Tensor) -> Array:
    """Return the block's own memory if its rows are aligned, contiguous and followed by slack, or else a copy."""
    last_row = block.storage_offset() + (len(block) - 1) * block.stride(0)
    end = last_row + block.shape[1] + SLACK
    has_slack = end * block.itemsize <= block.untyped_storage().nbytes()
    is_aligned = block.data_ptr() % block.itemsize == 0
    if has_slack and is_aligned and block.stride(1) == 1:
        return block.numpy()
    return block_copy(block).numpy()


def solver_record(solver: SolverSettings | None, descent: Descent | None = None) -> Array:
    """Return an array of one `SOLVER` record. Without a solver, it leaves a gradient as it is."""
    if solver is None:
        return np.zeros(1, SOLVER)
    fields = {
        "rate_decay": solver.within_round_decay,
        "momentum": solver.momentum,
        "clip_norm": solver.clip_norm or 0,
        "coupled_decay": solver.coupled_decay,
        "decoupled_decay": solver.decoupled_decay,
        "nesterov": solver.nesterov,
        "is_adamw": solver.is_adaptive,
    }
    if isinstance(solver, AdamW):
        fields["beta1"], fields["beta2"] = solver.betas
    if descent is not None:
        fields["rate"] = descent.lr
        fields["pull"] = descent.pull
        fields["has_correction"] = descent.correction is not None
        fields["keeps_state"] = descent.state is not None
    return as_records([fields], SOLVER)


def kept_state(descent: Descent, y: Tensor, clients: slice) -> KeptState:
    """Return those clients' solver state. Where there is none, `y` stands in for it, and is not read."""
    state = descent.state or {}
    m = state.get(FIRST_MOMENT, state.get(VELOCITY, y))
    v = state.get(SECOND_MOMENT, y)
    steps = state[STEPS_TAKEN].numpy() if STEPS_TAKEN in state else np.zeros(len(y), np.int64)
    return KeptState(m.numpy()[clients], v.numpy()[clients], steps[clients].copy())


def client_arrays(jobs: Array, train: Groups) -> ClientArrays:
    """Return the clients of those jobs. The copies make the jobs' fields contiguous."""
    sizes = train.sizes[jobs["client"]]
    return ClientArrays(
        keys=jobs["key"].copy(),
        steps=jobs["steps"].copy(),
        batch_sizes=np.minimum(jobs["batch_size"], sizes),
        sizes=sizes,
        starts=train.starts[jobs["client"]],
        rows=train.rows,
    )


def stored_samples(store: SampleStore) -> SampleArrays:
    """Return all samples as they are stored, for the kernels to augment and standardize."""
    x = store.x.numpy().reshape(-1)
    mean = np.pad(store.mean.expand(store.shape).numpy().ravel(), (0, SLACK))
    gain = np.pad(store.gain.expand(store.shape).numpy().ravel(), (0, SLACK))
    holds_floats = x.dtype.kind == "f"
    image_rows, image_columns = store.shape[-2:] if store.augments else (0, 0)
    labels, real_targets = _labels_and_real_targets(store.training_y)
    return SampleArrays(
        floats=x if holds_floats else np.zeros(0, mean.dtype),
        raw_bytes=np.zeros(0, np.uint8) if holds_floats else x.view(np.uint8),
        integer_size=x.itemsize if x.dtype.kind == "i" else 0,
        mean=mean,
        gain=gain,
        image_rows=image_rows,
        image_columns=image_columns,
        reflects=int(store.reflects),
        labels=labels,
        real_targets=real_targets,
    )


def batch_samples(batch: Batch, zeros: Array, ones: Array) -> SampleArrays:
    """Return a batch's samples. They are standardized already, so their mean is `zeros` and their gain is `ones`."""
    labels, real_targets = _labels_and_real_targets(batch.targets)
    return SampleArrays(
        floats=batch.inputs.numpy().ravel().astype(zeros.dtype, copy=False),
        raw_bytes=np.zeros(0, np.uint8),
        integer_size=0,
        mean=zeros,
        gain=ones,
        image_rows=0,
        image_columns=0,
        reflects=0,
        labels=labels,
        real_targets=real_targets,
    )


def _labels_and_real_targets(targets: Tensor) -> tuple[Array, Array]:
    """Return the targets in the one of the two forms that fits them, and an empty array for the other."""
    flat = targets.numpy().ravel()
    if targets.is_floating_point():
        return np.zeros(0, np.int64), flat.astype(np.float64, copy=False)
    return flat, np.zeros(0, np.float64)


def _in_whole_vectors(size: int) -> int:
    return math.ceil(size / MOST_LANES) * MOST_LANES
