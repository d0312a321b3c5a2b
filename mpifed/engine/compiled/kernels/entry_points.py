"""The functions that Python calls."""

from typing import Any

import numpy as np

from mpifed.engine.compiled.kernels import network
from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, begin_pass, region, row_of
from mpifed.engine.compiled.kernels.constants import PURPOSE_BATCH, PURPOSE_SHUFFLE
from mpifed.engine.compiled.kernels.gathering import gather_inputs, gather_targets, prefetch_first
from mpifed.engine.compiled.kernels.shuffling import derive, shuffle
from mpifed.engine.compiled.kernels.solver import SolverStep, clip, step_factors, update_parameters
from mpifed.engine.compiled.kernels.vectors import Pointer, at, fma, inlined, lanes, load, pointer, store
from mpifed.engine.compiled.program import BlockArrays, ClientArrays, KeptState, Program, SampleArrays, Workspace
from mpifed.ragged import Array

_SUMS_AT_ONCE = 2048
"""This many sums stay in the first cache while all rows are added to them."""


def descend(
    program: Program,
    workspace: Workspace,
    samples: SampleArrays,
    clients: ClientArrays,
    solver_record: Array,
    block: BlockArrays,
    anchor: Array,
    correction: Array,
    kept: KeptState,
    losses: Array,
    masks: Array,
    client: int,
    number: int,
    steps: int,
) -> None:
    """Take `steps` local steps: those of `client` from its step `number` on, and then those of the clients after it.

    Each step's loss is added to losses[client]. `masks` holds the dropout masks of each step.
    """
    solver = solver_record[0]
    size = block.y.shape[1]
    order = pointer(workspace.order)
    gradient = row_of(workspace.solver_state, 0)
    for taken in range(steps):
        if number == clients.steps[client]:
            client += 1
            number = 0
        m = row_of(kept.m, client) if solver.keeps_state else row_of(workspace.solver_state, 1)
        v = row_of(kept.v, client) if solver.keeps_state else row_of(workspace.solver_state, 2)
        if number == 0 and not solver.keeps_state:
            if solver.momentum or solver.is_adamw:
                fill(m, size, 0.0)
            if solver.is_adamw:
                fill(v, size, 0.0)

        # Find the step's batch. Each epoch begins with a shuffle.
        key = clients.keys[client]
        sample_count = clients.sizes[client]
        batch_size = clients.batch_sizes[client]
        batches_an_epoch = (sample_count + batch_size - 1) // batch_size
        epoch, batch_in_epoch = divmod(number, batches_an_epoch)
        if batch_in_epoch == 0:
            client_rows = at(pointer(clients.rows), clients.starts[client])
            shuffle(order, client_rows, sample_count, derive(derive(key, PURPOSE_SHUFFLE), epoch))
            prefetch_first(program, samples, order, batch_size)
        rows = at(order, batch_in_epoch * batch_size)
        rows_left = sample_count - batch_in_epoch * batch_size
        batch_key = derive(derive(key, PURPOSE_BATCH), number)

        batch_masks = at(pointer(masks), taken * program.mask_size * workspace.capacity)
        batch = begin_pass(program, workspace, block, client, min(batch_size, rows_left), batch_masks, True)
        rate, m_correction, v_correction = step_factors(solver, number, kept.steps[client])
        clips = solver.clip_norm > 0
        step = SolverStep(
            solver=solver,
            rate=rate,
            m_correction=m_correction,
            v_correction=v_correction,
            only_collects=clips or program.shares_parameters,
            adds_up=program.shares_parameters,
            y=batch.parameters,
            gradient=gradient,
            m=m,
            v=v,
            anchor=row_of(anchor, client),
            correction=row_of(correction, client),
        )
        if step.adds_up:
            fill(gradient, size, 0.0)
        losses[client] += _forward_and_backward(program, samples, rows, rows_left, batch_key, batch, step)
        if clips:
            clip(gradient, size, solver.clip_norm)
        if step.only_collects:
            update_parameters(step, 0, size, gradient, 1, size)
        number += 1


def differentiate(
    program: Program,
    workspace: Workspace,
    samples: SampleArrays,
    counts: Array,
    solver_record: Array,
    block: BlockArrays,
    gradients: Array,
    losses: Array,
    masks: Array,
    width: int,
    is_training: bool,
) -> None:
    """Set gradients[client] = clip(the gradient of its mean loss) + decay y[client], and add that loss to `losses`.

    `samples` is [clients, width], and the first counts[client] of each row are real.
    """
    solver = solver_record[0]
    size = block.y.shape[1]
    rows = pointer(workspace.order)
    for client in range(len(counts)):
        for b in range(counts[client]):
            rows[b] = client * width + b
        parameters = row_of(block.y, client)
        gradient = row_of(gradients, client)
        batch_masks = at(pointer(masks), client * program.mask_size * workspace.capacity)
        batch = begin_pass(program, workspace, block, client, counts[client], batch_masks, is_training)
        unused = parameters  # A step that only collects reads no vector but `gradient`.
        adds_up = program.shares_parameters
        step = SolverStep(solver, 0.0, 0.0, 0.0, True, adds_up, parameters, gradient, unused, unused, unused, unused)
        if adds_up:
            fill(gradient, size, 0.0)
        losses[client] += _forward_and_backward(program, samples, rows, batch.size, np.uint64(0), batch, step)
        if solver.clip_norm:
            clip(gradient, size, solver.clip_norm)
        if solver.coupled_decay:
            for i in range(0, size, lanes(gradient)):
                decayed = fma(solver.coupled_decay, load(parameters, i, size), load(gradient, i, size))
                store(gradient, i, size, decayed)


def predict(
    program: Program, workspace: Workspace, samples: SampleArrays, counts: Array, block: BlockArrays, outputs: Array
) -> None:
    """Fill `outputs`, which is [clients, width, outputs], for the first counts[client] samples of each client.

    A sample's outputs do not depend on the others, so a few go at a time, and stay in the cache.
    """
    width = outputs.shape[1]
    rows = pointer(workspace.order)
    no_masks = pointer(workspace.zeros)
    last = program.layers[len(program.layers) - 1]
    for client in range(len(counts)):
        for first in range(0, counts[client], program.predicted_at_once):
            size = min(counts[client] - first, program.predicted_at_once)
            for b in range(size):
                rows[b] = client * width + first + b
            batch = begin_pass(program, workspace, block, client, size, no_masks, False)
            gather_inputs(program, samples, rows, batch.size, np.uint64(0), batch)
            network.forward(program, batch)
            out = region(batch, last.output)
            for b in range(size):
                for o in range(program.output_size):
                    outputs[client, first + b, o] = out[o * batch.pitch + b]


def add_truncated(total: Array, rows: Array, scales: Array) -> None:
    """Add sum_r trunc(scales[r] rows[r, i]) to total[i]. This is `exact_sum.add_truncated`, in one pass."""
    sums = pointer(total)
    size = len(total)
    for start in range(0, size, _SUMS_AT_ONCE):
        end = min(start + _SUMS_AT_ONCE, size)
        for r in range(len(rows)):
            row = row_of(rows, r)
            scale = scales[r]
            for i in range(start, end):
                sums[i] += np.int64(row[i] * scale)


@inlined
def _forward_and_backward(
    program: Program,
    samples: SampleArrays,
    rows: Pointer,
    rows_known: int,
    key: Any,
    batch: BatchPass,
    step: SolverStep,
) -> Any:
    """Return the mean loss of the batch at `rows`, and submit its gradient to the solver."""
    gather_inputs(program, samples, rows, rows_known, key, batch)
    gather_targets(program, samples, rows, batch)
    network.forward(program, batch)
    loss = network.loss(program, batch)
    network.backward(program, batch, step)
    return loss
