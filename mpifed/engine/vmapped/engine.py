"""Running a block's clients together, in groups that have the same number of samples in the batch."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch, Descent, StepLosses
from mpifed.engine.loader import BatchLoader
from mpifed.engine.single import SingleEngine
from mpifed.engine.solvers import StepBatches, compute_gradient, descend_stepwise, regularized
from mpifed.engine.vmapped.module import Group, Unshareable, VmappedModule
from mpifed.engine.vmapped.plain_forms import plain_attention
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array

log = logging.getLogger(__name__)

_MOST_CLIENTS_ON_A_GPU = 4096
_MOST_CLIENTS_ON_A_CPU = 16
_COPIES_OF_AN_ACTIVATION = 3
"""Beside a value that autograd keeps, there are its gradient and the copies in which `vmap` moves the clients' axis."""


class VmappedEngine:
    """An `Engine` that runs the module itself, once for each group of clients.

    No batch is padded, since BatchNorm and a user's loss would count the padding.
    """

    def __init__(self, model: Model, on_cpu: bool, loader: BatchLoader, may_fall_back: bool = True) -> None:
        """With `may_fall_back`, a batch that `vmap` refuses goes to the single engine. Else it raises Unshareable."""
        self._model = model
        self._module = VmappedModule(model)
        self._single = SingleEngine(model, loader)
        self._loader = loader
        self._most_clients = _MOST_CLIENTS_ON_A_CPU if on_cpu else _MOST_CLIENTS_ON_A_GPU
        self._may_fall_back = may_fall_back
        self._has_warned = False

    @cached_property
    def activations(self) -> int:
        """What autograd keeps for one more sample is measured, since any module may come."""
        a_sample = (self._saved_bytes(samples=4) - self._saved_bytes(samples=2)) // 2
        return _COPIES_OF_AN_ACTIVATION * max(a_sample, 0) // self._model.dtype.itemsize

    def block_size(self, width: int) -> int:
        return self._most_clients

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        descend_stepwise(y, descent, partial(self._add_gradient, buffers), self._loader)

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        return compute_gradient(regularized(partial(self._add_gradient, buffers), solver), y, (batch,))

    @torch.no_grad()
    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        by_client: dict[int, Tensor] = {}
        for rows in _rows_of_groups(batch):
            try:
                outputs = list(self._module.outputs(self._group(y, buffers, batch, rows)))
            except Unshareable as obstacle:
                self._note(obstacle)
                outputs = [self._single.predict(*_alone(y, buffers, batch, row)) for row in rows.tolist()]
            by_client |= dict(zip(rows.tolist(), outputs, strict=True))
        return torch.cat([by_client[row] for row in sorted(by_client)])

    def _add_gradient(self, buffers: Buffers, y: Tensor, batches: StepBatches, into: Tensor, scale: float) -> None:
        batch = batches[0]
        totals = batch.losses.claim()
        for rows in _rows_of_groups(batch):
            group = self._group(y, buffers, batch, rows)
            try:
                gradients, losses, new_buffers = self._module.differentiate(group)
            except Unshareable as obstacle:
                self._note(obstacle)
                for row in rows.tolist():
                    own_total = None if totals is None else totals[row : row + 1]
                    gradient = self._single.gradient(*_alone(y, buffers, batch, row, own_total))
                    into[row].add_(gradient[0], alpha=scale)
                continue

            into[group.rows] = into[group.rows].add_(gradients, alpha=scale)
            if totals is not None:
                totals[group.rows] += losses
            if batch.keys is not None and self._model.has_buffers:
                for block, new in zip(buffers, new_buffers, strict=True):
                    block[group.rows] = new

    def _group(self, y: Tensor, buffers: Buffers, batch: Batch, rows: Array) -> Group:
        are_adjacent = rows[-1] - rows[0] == len(rows) - 1
        index = slice(rows[0], rows[-1] + 1) if are_adjacent else self._loader.store.put(rows)
        count = batch.counts[rows[0]]
        return Group(
            rows=index,
            parameters=y[index],
            buffers=Buffers(buffers.floats[index], buffers.integers[index]),
            inputs=batch.inputs[index, :count],
            targets=batch.targets[index, :count],
            keys=None if batch.keys is None else batch.keys[rows],
        )

    def _note(self, obstacle: Unshareable) -> None:
        if not self._may_fall_back:
            raise obstacle
        if not self._has_warned:
            self._has_warned = True
            log.warning(f"Some batches go to the single engine, one client at a time, because {obstacle}.")

    def _saved_bytes(self, samples: int) -> int:
        """Return what autograd keeps in one client's step on that many samples."""
        bytes_by_address = {}

        def note(tensor: Tensor) -> Tensor:
            if tensor.layout == torch.strided:
                storage = tensor.untyped_storage()
                bytes_by_address[storage.data_ptr()] = storage.nbytes()
            return tensor

        weights = self._model.weights()
        batch = self._loader.trial_batch(np.array([samples]))
        noting = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
        # A model that uses torch.func fails under such hooks, and then only what came before is counted.
        with suppress(RuntimeError), plain_attention(), noting:
            self._single.gradient(block_copy(weights.parameters[None]), weights.buffers.repeated(1), batch)
        return sum(bytes_by_address.values())


def _rows_of_groups(batch: Batch) -> Iterator[Array]:
    for count in np.unique(batch.counts):
        yield np.flatnonzero(batch.counts == count)


def _alone(
    y: Tensor, buffers: Buffers, batch: Batch, row: int, total: Tensor | None = None
) -> tuple[Tensor, Buffers, Batch]:
    """Return views of one client's parameters, buffers and batch, as a block of one. Its loss is added to `total`."""
    one = slice(row, row + 1)
    own_batch = replace(batch.of_client(row), losses=StepLosses(total))
    return y[one], Buffers(buffers.floats[one], buffers.integers[one]), own_batch
