"""Loss and accuracy on one set of held-out samples, added up in the same order on any number of ranks."""

import math

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.metrics import Metrics
from mpifed.models.model import Buffers
from mpifed.ragged import Array


class Tally:
    def __init__(self, chunks: Chunks, name: str = "", client_sizes: Array | None = None) -> None:
        """With `client_sizes`, the chunks' rows are those of one client after another."""
        self._chunks, self._worker, self.metrics = chunks, chunks.worker, Metrics(chunks, name)
        self._owner = None if client_sizes is None else ragged.owners(client_sizes)
        sizes = [len(chunks.counts)] * 3 + [0 if client_sizes is None else len(client_sizes)] * 2
        self._totals = np.zeros(sum(sizes))
        self._losses, self._terms, self._correct, self._terms_by_client, self._correct_by_client = np.split(
            self._totals, np.cumsum(sizes[:-1])
        )

    def add(self, numbers: Array, models: Tensor, buffers: Buffers, which: Array) -> None:
        """Score those chunks, chunk i with `models[which[i]]`."""
        for chosen, y, own_buffers, batch in self._chunks.batches(numbers, models, buffers, which):
            predictions = self._worker.engine.predict(y, own_buffers, batch)
            for number, targets in zip(chosen.tolist(), batch.targets, strict=True):
                self._add_chunk(number, predictions.pop(0).contiguous(), targets)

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
        if self._owner is None:
            return None
        return np.asarray(self._correct_by_client / np.where(self._terms_by_client, self._terms_by_client, math.nan))

    def _add_chunk(self, number: int, outputs: Tensor, padded_targets: Tensor) -> None:
        targets = padded_targets[: len(outputs)]
        self._losses[number], terms, correct = self._worker.problem.model.task.score(outputs, targets)
        self._terms[number], self._correct[number] = terms.sum(), correct.sum()
        self.metrics.add(number, outputs, targets)
        if self._owner is not None:
            owners = self._owner[self._chunks.starts[number] :][: len(outputs)]
            np.add.at(self._terms_by_client, owners, terms)
            np.add.at(self._correct_by_client, owners, correct)
