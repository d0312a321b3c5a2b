"""The functions that Python calls, and their types."""

from typing import Any

import numba
import numpy as np
from numba import types

from mpifed.engine.compiled.kernels import network
from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.constants import PURPOSE_BATCH, PURPOSE_SHUFFLE
from mpifed.engine.compiled.kernels.gathering import gather, gather_targets
from mpifed.engine.compiled.kernels.passes import BatchPass, begin_pass, region
from mpifed.engine.compiled.kernels.shuffling import derive, shuffle
from mpifed.engine.compiled.kernels.solver import SolverStep, clip, move, scales_of
from mpifed.engine.compiled.kernels.vectors import (
    Function,
    Pointer,
    at,
    fma,
    inlined,
    lanes,
    load,
    pointer,
    store,
)
from mpifed.engine.compiled.program import (
    LAYER,
    PREDICTED_AT_ONCE,
    SOLVER,
    ClientArrays,
    Program,
    SampleArrays,
    Workspace,
)
from mpifed.ragged import Array

_SUMS_AT_ONCE = 2048


def descend(
    program: Program,
    space: Workspace,
    samples: SampleArrays,
    clients: ClientArrays,
    solvers: Array,
    y: Array,
    anchor: Array,
    correction: Array,
    losses: Array,
    masks: Array,
    client: int,
    number: int,
    steps: int,
) -> None:
    """Take that many steps, from step `number` of `client` on, and then those of the clients after it."""
    solver, order, size = solvers[0], pointer(space.order), y.shape[1]
    held, velocity, squares = _row(space.vectors, 0), _row(space.vectors, 1), _row(space.vectors, 2)
    for taken in range(steps):
        if number == clients.steps[client]:
            client, number = client + 1, 0
        key, owned, batch_size = clients.keys[client], clients.sizes[client], clients.batch_sizes[client]
        epoch, within = divmod(number, (owned + batch_size - 1) // batch_size)
        if not number:
            fill(velocity, size if solver.momentum or solver.is_adamw else 0, 0.0)
            fill(squares, size if solver.is_adamw else 0, 0.0)
        if not within:
            shuffle(
                order,
                at(pointer(clients.rows), clients.starts[client]),
                owned,
                derive(derive(key, PURPOSE_SHUFFLE), epoch),
            )

        own, own_masks = _row(y, client), at(pointer(masks), taken * program.masks * space.capacity)
        run = begin_pass(program, space, own, min(batch_size, owned - within * batch_size), own_masks, True)
        rate, mean_scale, spread_scale = scales_of(solver, number)
        pulled_to, corrected_by = _row(anchor, client), _row(correction, client)
        holds = solver.clip_norm > 0
        step = SolverStep(
            solver, rate, mean_scale, spread_scale, holds, own, held, velocity, squares, pulled_to, corrected_by
        )
        rows, known = at(order, within * batch_size), owned - within * batch_size
        losses[client] += _learn(program, samples, rows, known, derive(derive(key, PURPOSE_BATCH), number), run, step)
        if holds:
            clip(held, size, solver.clip_norm)
            move(step, 0, size, held, 1, size)
        number += 1


def differentiate(
    program: Program,
    space: Workspace,
    samples: SampleArrays,
    counts: Array,
    solvers: Array,
    y: Array,
    gradients: Array,
    losses: Array,
    masks: Array,
    width: int,
    trains: bool,
) -> None:
    """`samples` has `width` for each client, of which the first `counts` are real."""
    solver, rows, size = solvers[0], pointer(space.order), y.shape[1]
    for client in range(len(counts)):
        for place in range(counts[client]):
            rows[place] = client * width + place
        own, gradient = _row(y, client), _row(gradients, client)
        own_masks = at(pointer(masks), client * program.masks * space.capacity)
        run = begin_pass(program, space, own, counts[client], own_masks, trains)
        step = SolverStep(solver, 0.0, 0.0, 0.0, True, own, gradient, own, own, own, own)
        losses[client] += _learn(program, samples, rows, run.size, np.uint64(0), run, step)
        if solver.clip_norm:
            clip(gradient, size, solver.clip_norm)
        for i in range(0, size if solver.coupled_decay else 0, lanes(own)):
            store(gradient, i, size, fma(solver.coupled_decay, load(own, i, size), load(gradient, i, size)))


def predict(program: Program, space: Workspace, samples: SampleArrays, counts: Array, y: Array, outputs: Array) -> None:
    """`outputs` is [clients, width, outputs]. A sample's do not depend on the others, so a few go at a time."""
    rows, last = pointer(space.order), program.layers[len(program.layers) - 1]
    for client in range(len(counts)):
        for first in range(0, counts[client], PREDICTED_AT_ONCE):
            size = min(counts[client] - first, PREDICTED_AT_ONCE)
            for place in range(size):
                rows[place] = client * outputs.shape[1] + first + place
            run = begin_pass(program, space, _row(y, client), size, pointer(space.zeros), False)
            gather(program, samples, rows, run.size, np.uint64(0), run)
            network.forward(program, run)
            for place in range(size):
                for output in range(program.outputs):
                    outputs[client, first + place, output] = region(run, last.target)[output * run.pitch + place]


def add_truncated(total: Array, rows: Array, scales: Array) -> None:
    """`exact_sum.add_truncated`, in one pass."""
    sums, size = pointer(total), len(total)
    for first in range(0, size, _SUMS_AT_ONCE):
        for number in range(len(rows)):
            row, scale = _row(rows, number), scales[number]
            for i in range(first, min(first + _SUMS_AT_ONCE, size)):
                sums[i] += np.int64(row[i] * scale)


@inlined
def _learn(
    program: Program, samples: SampleArrays, rows: Pointer, known: int, key: Any, run: BatchPass, step: SolverStep
) -> Any:
    gather(program, samples, rows, known, key, run)
    gather_targets(program, samples, rows, run)
    network.forward(program, run)
    loss = network.loss(program, run)
    network.backward(program, run, step)
    return loss


@inlined
def _row(matrix: Array, row: int) -> Pointer:
    return at(pointer(matrix), row * matrix.strides[0] // matrix.itemsize)


def signatures(dtype: str) -> dict[Function, tuple[Any, ...]]:
    real, whole = numba.from_dtype(np.dtype(dtype)), types.int64
    reals, wholes, block, solvers = real[::1], whole[::1], real[:, :], numba.from_dtype(SOLVER)[::1]
    program = _tuple_of(Program, layers=numba.from_dtype(LAYER)[::1], tables=wholes)
    space = _tuple_of(
        Workspace, memory=reals, piece=reals, zeros=reals, vectors=real[:, ::1], order=wholes, counting=wholes
    )
    inputs = {"floats": reals, "pixels": types.uint8[::1], "mean": reals, "gain": reals}
    samples = _tuple_of(SampleArrays, labels=wholes, targets=types.float64[::1], **inputs)
    clients = _tuple_of(ClientArrays, **dict.fromkeys(ClientArrays._fields, wholes) | {"keys": types.uint64[::1]})
    return {
        descend: (program, space, samples, clients, solvers, block, block, block, reals, reals, whole, whole, whole),
        differentiate: (program, space, samples, wholes, solvers, block, block, reals, reals, whole, types.boolean),
        predict: (program, space, samples, wholes, block, real[:, :, ::1]),
        add_truncated: (wholes, block, reals),
    }


def _tuple_of(kind: Any, **arrays: Any) -> Any:
    fields = [arrays.get(name) or numba.typeof(hint()) for name, hint in kind.__annotations__.items()]
    return types.BaseTuple.from_types(fields, kind)
