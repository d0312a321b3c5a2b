"""Calling the kernels: for a few milliseconds at a time, so that a long descent can be stopped."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from mpifed import ragged
from mpifed.engine.alignment import SLACK, empty_block
from mpifed.engine.base import Batch, Descent
from mpifed.engine.compiled import arguments
from mpifed.engine.compiled.loading import load_kernels
from mpifed.engine.compiled.program import PREDICTED_AT_ONCE, ClientArrays, Program, SampleArrays, Workspace
from mpifed.engine.loader import BatchLoader
from mpifed.errors import Interrupted
from mpifed.experiment.local import Local
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive

_BLOCK_VALUES, _MOST_CLIENTS = 2**20, 1024
_PRODUCTS_A_CALL, _MASK_VALUES_A_CALL = 2**28, 2**20
_POLL_SECONDS = 0.02


def add_compiled(total: Tensor, rows: Tensor, scales: Tensor) -> None:
    adjacent = rows if rows.stride(1) == 1 else rows.contiguous()
    load_kernels(rows.dtype).add_truncated(total.numpy(), adjacent.numpy(), scales.numpy())


class CompiledEngine:
    def __init__(self, program: Program, model: Model, loader: BatchLoader) -> None:
        self._program, self._loader, self._dtype, self._parameters = program, loader, model.dtype, model.layout.size
        self._threads, self.activations = torch.get_num_threads(), program.inputs + program.masks
        self._spaces: dict[int, Workspace] = {}
        mean = torch.zeros(program.inputs + SLACK, dtype=model.dtype).numpy()
        self._identity = mean, mean + 1
        layers = program.layers
        self._products = program.memory + int(
            (layers["weights"] * np.maximum(layers["out_rows"] * layers["out_columns"], 1)).sum()
        )

    def block_size(self, width: int) -> int:
        fitting = _BLOCK_VALUES // (self._parameters + width * self.activations)
        return self._threads * max(1, min(fitting, _MOST_CLIENTS))

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        corrects = descent.correction is not None
        solver = arguments.solver_record(descent.solver, descent.rate, descent.pull, corrects)
        own = y.numpy()
        anchor = descent.anchor.numpy() if descent.pull else own
        correction = own if descent.correction is None else arguments.rows_of(descent.correction.to(y.dtype))
        losses = np.zeros(len(y), own.dtype)

        def work(thread: int, poll: Callable[[], None]) -> None:
            share = slice(thread, None, self._threads)
            clients = arguments.clients_of(descent.jobs[share], self._loader.train)
            losses[share] = self._descend(thread, clients, solver, (own[share], anchor[share], correction[share]), poll)

        self._on_threads(work, min(self._threads, len(y)))
        if descent.losses is not None:
            descent.losses.add_(torch.from_numpy(losses))

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: Local | None = None) -> Tensor:
        width, gradients, losses = batch.weights.shape[1], empty_block(y), batch.losses.claim()
        space, trains = self._space(0, width), batch.keys is not None
        masks = space.zeros
        if batch.keys is not None and self._program.masks:
            masks = arguments.dropout_masks(self._program, space, batch.keys.tolist(), batch.counts)
        self._kernels.differentiate(
            self._program,
            space,
            arguments.batch_samples(batch, self._identity),
            np.ascontiguousarray(batch.counts),
            arguments.solver_record(solver),
            arguments.rows_of(y),
            gradients.numpy(),
            (y.new_zeros(len(y)) if losses is None else losses).numpy(),
            masks,
            width,
            trains,
        )
        return gradients

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        outputs, space = y.new_empty(*batch.weights.shape, self._program.outputs), self._space(0, PREDICTED_AT_ONCE)
        samples, counts = arguments.batch_samples(batch, self._identity), np.ascontiguousarray(batch.counts)
        self._kernels.predict(self._program, space, samples, counts, arguments.rows_of(y), outputs.numpy())
        return batch.unpadded(outputs)

    @cached_property
    def _kernels(self) -> SimpleNamespace:
        return load_kernels(self._dtype)

    @cached_property
    def _stored(self) -> SampleArrays:
        return arguments.stored_samples(self._loader.store)

    def _descend(
        self, thread: int, clients: ClientArrays, solver: Array, rows: tuple[Array, ...], poll: Callable[[], None]
    ) -> Array:
        """The clients' steps are numbered through, one client after another. Returns each one's sum of losses."""
        program, batch = self._program, int(clients.batch_sizes.max())
        space, losses = self._space(thread, batch, int(clients.sizes.max())), np.zeros(len(clients.keys), rows[0].dtype)
        at_once = _PRODUCTS_A_CALL // (self._products * (batch + 8))
        at_once = max(min(at_once, _MASK_VALUES_A_CALL // (program.masks * space.capacity or 1)), 1)
        firsts, total = ragged.starts(clients.steps), int(clients.steps.sum())
        for first in range(0, total, at_once):
            poll()
            steps, client = min(at_once, total - first), int(firsts.searchsorted(first, "right")) - 1
            masks = self._masks(space, clients, np.arange(first, first + steps)) if program.masks else space.zeros
            where = client, first - int(firsts[client]), steps
            self._kernels.descend(program, space, self._stored, clients, solver, *rows, losses, masks, *where)
        return losses

    def _masks(self, space: Workspace, clients: ClientArrays, steps: Array) -> Array:
        firsts = ragged.starts(clients.steps)
        owner = firsts.searchsorted(steps, "right") - 1
        numbers, sizes, batch_sizes = steps - firsts[owner], clients.sizes[owner], clients.batch_sizes[owner]
        counts = np.minimum(batch_sizes, sizes - numbers % -(-sizes // batch_sizes) * batch_sizes)
        keys = derive(clients.keys[owner], Purpose.BATCH, numbers)
        return arguments.dropout_masks(self._program, space, keys.tolist(), counts)

    def _space(self, thread: int, batch: int, samples: int = 0) -> Workspace:
        if space := self._spaces.get(thread):
            if batch <= space.capacity and 4 * samples <= len(space.order):
                return space
            batch, samples = max(batch, space.capacity), max(samples, len(space.order) // 4)
        self._spaces[thread] = arguments.make_workspace(self._program, self._parameters, self._dtype, batch, samples)
        return self._spaces[thread]

    def _on_threads(self, work: Callable[[int, Callable[[], None]], None], threads: int) -> None:
        """Only the calling thread may listen to the other ranks."""
        if threads == 1:
            return work(0, self._loader.poll)
        abandoned = threading.Event()

        def poll() -> None:
            if abandoned.is_set():
                raise Interrupted

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(work, thread, poll) for thread in range(threads)]
            try:
                self._loader.poll()
                while wait(futures, _POLL_SECONDS).not_done:
                    self._loader.poll()
            finally:
                abandoned.set()
        for future in futures:
            future.result()
        return None
