"""Loss and accuracy on one set of held-out samples, added up in the same order on any number of ranks."""

import math

import numpy as np
import torch
from torch import Tensor

from mpifed import ragged
from mpifed.evaluation.chunks import Chunks
from mpifed.models.model import Buffers
from mpifed.ragged import Array


class Tally:
    def __init__(self, chunks: Chunks, client_sizes: Array | None = None, keeps_outputs: bool = False) -> None:
        """With `client_sizes`, the chunks' rows are those of one client after another."""
        self._chunks, self._worker, self._sizes = chunks, chunks.worker, client_sizes
        self._owner = None if client_sizes is None else ragged.owners(client_sizes)
        clients = 0 if client_sizes is None else len(client_sizes)
        self._totals = np.zeros(3 * len(chunks.counts) + clients)
        self._losses, self._terms, self._correct, self._correct_by_client = np.split(
            self._totals, len(chunks.counts) * np.arange(1, 4)
        )
        self._outputs: dict[int, Array] | None = {} if keeps_outputs else None

    def add(self, numbers: Array, models: Tensor, buffers: Buffers, which: Array) -> None:
        """Score those chunks, chunk i with `models[which[i]]`."""
        for chosen, y, own_buffers, batch in self._chunks.batches(numbers, models, buffers, which):
            predictions = self._worker.engine.predict(y, own_buffers, batch)
            for number, outputs, targets in zip(chosen.tolist(), predictions, batch.targets, strict=True):
                self._add_chunk(number, outputs.contiguous(), targets[: len(outputs)])

    def reduce(self) -> None:
        self._worker.world.reduce(self._totals)  # exact: each loss comes from one rank, and the rest are counts

    def loss(self) -> float:
        return float(self._losses.sum() / self._terms.sum())

    def loss_by_group(self) -> Array:
        groups = ragged.owners(self._chunks.by_group.sizes)
        return np.asarray(np.bincount(groups, self._losses) / np.bincount(groups, self._terms))

    def accuracy(self) -> float:
        return float(self._correct.sum() / self._terms.sum())

    def accuracy_by_client(self) -> Array | None:
        if self._sizes is None:
            return None
        measured = (self._sizes > 0) & math.isfinite(self.accuracy())
        return np.asarray(self._correct_by_client / np.where(measured, self._sizes, math.nan))

    def all_outputs(self) -> Tensor | None:
        """On rank 0, in the order of the rows."""
        parts = self._worker.world.gather(self._outputs or {})
        found = {number: values for part in parts for number, values in part.items()}
        return torch.from_numpy(np.concatenate([found[number] for number in sorted(found)])) if found else None

    def _add_chunk(self, number: int, outputs: Tensor, targets: Tensor) -> None:
        self._losses[number], self._terms[number], correct = self._worker.problem.model.task.score(outputs, targets)
        self._correct[number] = correct.sum()
        if self._outputs is not None:
            self._outputs[number] = outputs.cpu().numpy()
        if self._owner is not None:
            np.add.at(self._correct_by_client, self._owner[self._chunks.starts[number] :][: len(correct)], correct)
