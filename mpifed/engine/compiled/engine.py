"""Calling the kernels, for a few milliseconds at a time, so that a long descent can be stopped."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from mpifed import ragged
from mpifed.engine.alignment import SLACK, empty_block
from mpifed.engine.base import Batch, Descent
from mpifed.engine.compiled import arguments, dropout
from mpifed.engine.compiled.frozen_vector import FrozenVector
from mpifed.engine.compiled.loading import Kernels, linked, load_kernels
from mpifed.engine.compiled.program import (
    BlockArrays,
    ClientArrays,
    KeptState,
    LayerKind,
    Program,
    SampleArrays,
    Workspace,
)
from mpifed.engine.compiled.threads import Poll, run_on_threads
from mpifed.engine.loader import BatchLoader
from mpifed.engine.solvers import STEPS_TAKEN, StepBatches, descend_stepwise
from mpifed.errors import BadInput
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array

# The limits of one thread's part of a block.
_MOST_VALUES = 2**20
_MOST_CLIENTS = 1024
# The limits of one call of a kernel.
_PRODUCTS_A_CALL = 2**28
_MASK_VALUES_A_CALL = 2**20
_STEP_OVERHEAD = 8
"""Whatever its batch, a step costs about as much again as this many samples."""

_Vectors = tuple[BlockArrays, Array, Array, KeptState]
"""A thread's models, anchors, corrections and solver states, in the order in which the kernel takes them."""


def add_compiled(total: Tensor, rows: Tensor, scales: Tensor) -> None:
    """Do what `exact_sum.add_truncated` does, in one pass."""
    if rows.stride(1) != 1:
        rows = rows.contiguous()
    load_kernels(rows.dtype).add_truncated(total.numpy(), rows.numpy(), scales.numpy())


class CompiledEngine:
    """An `Engine` whose threads each take some of the block's clients through the kernels, one after another."""

    def __init__(self, program: Program, model: Model, loader: BatchLoader) -> None:
        self.activations = program.input_size + program.mask_size
        self._unlinked = program
        self._frozen = FrozenVector(model)
        self._loader = loader
        self._dtype = model.dtype
        self._parameter_count = model.layout.size
        self._threads = torch.get_num_threads()
        self._workspaces: dict[int, Workspace] = {}
        self._zeros = torch.zeros(program.input_size + SLACK, dtype=model.dtype).numpy()
        self._ones = self._zeros + 1
        embeddings = program.layers[program.layers["kind"] == LayerKind.EMBEDDING]
        self._vocabulary = min(embeddings["weight_size"] // embeddings["columns"], default=None)
        uses_of_a_weight = np.maximum(program.layers["out_rows"] * program.layers["out_columns"], 1)
        self._products_a_sample = program.memory_size + int((program.layers["weight_size"] * uses_of_a_weight).sum())

    def block_size(self, width: int) -> int:
        fitting = _MOST_VALUES // (self._parameter_count + width * self.activations)
        return self._threads * max(1, min(fitting, _MOST_CLIENTS))

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        if self._loader.transforms or self._loader.store.is_sparse:
            descend_stepwise(y, descent, partial(self._add_gradient, buffers), self._loader)
            return
        solver = arguments.solver_record(descent.solver, descent)
        rows = y.numpy()
        block = self._block(rows, buffers)
        # The kernel needs an array for each of these, even where it does not read it.
        anchor = descent.anchor.numpy() if descent.pull else rows
        correction = rows if descent.correction is None else arguments.readable_rows(descent.correction.to(y.dtype))
        losses = np.zeros(len(y), rows.dtype)

        def work(thread: int, poll: Poll) -> None:
            mine = slice(thread, None, self._threads)
            clients = arguments.client_arrays(descent.jobs[mine], self._loader.train)
            own_block = BlockArrays(rows[mine], block.floats[mine], block.integers[mine], block.constants)
            kept = arguments.kept_state(descent, y, mine)
            vectors = (own_block, anchor[mine], correction[mine], kept)
            losses[mine] = self._descend(thread, clients, solver, vectors, poll)

        _ = self._program, self._stored_samples  # They are made once, and not by each thread.
        run_on_threads(work, min(self._threads, len(y)), self._loader.poll)
        if descent.state and STEPS_TAKEN in descent.state:
            descent.state[STEPS_TAKEN] += torch.from_numpy(descent.jobs["steps"].copy())
        if descent.losses is not None:
            descent.losses.add_(torch.from_numpy(losses))

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        width = batch.weights.shape[1]
        workspace = self._workspace(0, width)
        gradients = empty_block(y)
        losses = batch.losses.claim()
        if losses is None:
            losses = y.new_zeros(len(y))
        masks = workspace.zeros
        if batch.keys is not None and self._program.mask_size:
            masks = dropout.masks_of_batches(self._program, workspace, batch.keys, batch.counts)
        self._kernels.differentiate(
            self._program,
            workspace,
            self._samples_of(batch),
            np.ascontiguousarray(batch.counts),
            arguments.solver_record(solver),
            self._block(arguments.readable_rows(y), buffers),
            gradients.numpy(),
            losses.numpy(),
            masks,
            width,
            batch.keys is not None,
        )
        return gradients

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        outputs = y.new_empty(*batch.weights.shape, self._program.output_size)
        self._kernels.predict(
            self._program,
            self._workspace(0, self._program.predicted_at_once),
            self._samples_of(batch),
            np.ascontiguousarray(batch.counts),
            self._block(arguments.readable_rows(y), buffers),
            outputs.numpy(),
        )
        return batch.unpadded(outputs)

    @cached_property
    def _kernels(self) -> Kernels:
        return load_kernels(self._dtype)

    @cached_property
    def _program(self) -> Program:
        return linked(self._unlinked, self._dtype)

    @cached_property
    def _stored_samples(self) -> SampleArrays:
        self._check_tokens(self._loader.store.x)
        return arguments.stored_samples(self._loader.store)

    def _samples_of(self, batch: Batch) -> SampleArrays:
        self._check_tokens(batch.inputs)
        return arguments.batch_samples(batch, self._zeros, self._ones)

    def _check_tokens(self, inputs: Tensor) -> None:
        """Refuse a token that an embedding lacks, for which the kernels would read other memory."""
        if self._vocabulary is None:
            return
        for token in (int(inputs.numpy().min()), int(inputs.numpy().max())):
            if not 0 <= token < self._vocabulary:
                raise BadInput(
                    f"The data has the token {token}, and the model has an embedding of only {self._vocabulary} "
                    "tokens. Enlarge it, or set run.engine = single if it never meets that token."
                )

    def _block(self, y: Array, buffers: Buffers) -> BlockArrays:
        return BlockArrays(y, buffers.floats.numpy(), buffers.integers.numpy(), self._frozen.current())

    def _add_gradient(self, buffers: Buffers, y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        into.add_(self.gradient(y, buffers, batches[0]), alpha=scale)

    def _descend(self, thread: int, clients: ClientArrays, solver: Array, vectors: _Vectors, poll: Poll) -> Array:
        """Take all steps of one thread's clients, and return each client's sum of losses.

        The steps are numbered through, one client after another, and each call of the kernel takes a stretch of them.
        """
        program = self._program
        batch_size = int(clients.batch_sizes.max())
        workspace = self._workspace(thread, batch_size, int(clients.sizes.max()))
        losses = np.zeros(len(clients.steps), workspace.memory.dtype)
        masks = workspace.zeros
        first_steps = ragged.starts(clients.steps)
        total_steps = int(clients.steps.sum())
        steps_a_call = self._steps_a_call(batch_size, workspace)
        for start in range(0, total_steps, steps_a_call):
            poll()
            steps = min(steps_a_call, total_steps - start)
            client = int(first_steps.searchsorted(start, "right")) - 1
            number = start - int(first_steps[client])
            if program.mask_size:
                masks = dropout.masks_of_steps(program, workspace, clients, np.arange(start, start + steps))
            self._kernels.descend(
                program,
                workspace,
                self._stored_samples,
                clients,
                solver,
                *vectors,
                losses,
                masks,
                client,
                number,
                steps,
            )
        return losses

    def _steps_a_call(self, batch_size: int, workspace: Workspace) -> int:
        quick_enough = _PRODUCTS_A_CALL // (self._products_a_sample * (batch_size + _STEP_OVERHEAD))
        small_enough = _MASK_VALUES_A_CALL // max(self._program.mask_size * workspace.capacity, 1)
        return max(min(quick_enough, small_enough), 1)

    def _workspace(self, thread: int, batch_size: int, samples: int = 0) -> Workspace:
        """Return the thread's workspace. It grows for a larger batch, or for a client with more samples."""
        workspace = self._workspaces.get(thread)
        if workspace is not None:
            most_samples = len(workspace.order) // arguments.SHUFFLING_ROOM
            if batch_size <= workspace.capacity and samples <= most_samples:
                return workspace
            batch_size = max(batch_size, workspace.capacity)
            samples = max(samples, most_samples)
        workspace = arguments.make_workspace(self._program, self._parameter_count, self._dtype, batch_size, samples)
        self._workspaces[thread] = workspace
        return workspace
