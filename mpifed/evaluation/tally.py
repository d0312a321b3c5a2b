"""Loss and accuracy on one set of held-out samples, added up in the same order on any number of ranks."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.errors import fitting_in_memory
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.metrics import Metrics
from mpifed.models.model import Buffers, Weights
from mpifed.ragged import Array


class Sums(NamedTuple):
    losses: Array
    terms: Array
    correct: Array

    def total(self) -> "Sums":
        return Sums(*(values.sum() for values in self))

    def means(self, prefix: str) -> dict[str, Array]:
        terms = np.where(self.terms, self.terms, math.nan)
        return {f"{prefix}_loss": self.losses / terms, f"{prefix}_accuracy": self.correct / terms}


class Tally:
    """It counts by pieces, which end where a chunk or a client does. So each sum comes from one rank."""

    def __init__(self, chunks: Chunks, metrics: Metrics | None = None, client_sizes: Array | None = None) -> None:
        """With `client_sizes`, the chunks' rows are those of one client after another."""
        self._chunks, self._worker, self._metrics = chunks, chunks.worker, metrics
        self._sizes = np.array([len(chunks.rows)]) if client_sizes is None else client_sizes
        is_first = np.zeros(len(chunks.rows) + 1, bool)
        is_first[chunks.starts] = is_first[ragged.starts(self._sizes)] = is_first[-1] = True
        self._bounds = np.flatnonzero(is_first)
        self._totals = np.zeros(3 * (len(self._bounds) - 1) + len(chunks.counts))
        self._by_chunk = self._totals[: len(chunks.counts)]
        self._by_piece = Sums(*self._totals[len(chunks.counts) :].reshape(3, -1))

    def add(self, numbers: Array, models: Tensor, buffers: Buffers, which: Array) -> None:
        """Score those chunks, chunk i with `models[which[i]]`."""
        with fitting_in_memory("Evaluation", "Lower run.eval_batch_size or run.memory_gib."):
            for chosen, y, own_buffers, batch in self._chunks.batches(numbers, models, buffers, which):
                outputs = self._worker.engine.predict(y, own_buffers, batch).contiguous()
                self._add_stack(chosen, outputs, batch.unpadded(batch.targets))

    def add_with(self, numbers: Array, weights: Weights) -> None:
        """All with one model."""
        self.add(numbers, weights.parameters[None], weights.buffers.repeated(1), np.zeros_like(numbers))

    def reduce(self) -> None:
        self._worker.world.reduce(self._totals)

    def total(self) -> Sums:
        return self._by_piece.total()._replace(losses=self._by_chunk.sum())

    def by_client(self) -> Sums:
        owners = np.searchsorted(self._sizes.cumsum(), self._bounds[:-1], "right")
        return Sums(*(np.bincount(owners, values, len(self._sizes)) for values in self._by_piece))

    def _add_stack(self, numbers: Array, outputs: Tensor, targets: Tensor) -> None:
        counts, score = self._chunks.counts[numbers], self._worker.problem.model.task.score(outputs, targets)
        places = np.repeat(self._chunks.starts[numbers], counts) + ragged.positions(counts)
        pieces = np.searchsorted(self._bounds, places, "right") - 1
        for sums, values in zip(self._by_piece, score, strict=True):
            if values is not None:
                np.add.at(sums, pieces, values.astype(np.float64))
        if score.losses is not None:
            np.add.at(self._by_chunk, np.repeat(numbers, counts), score.losses)
        if score.losses is None or (self._metrics and self._metrics.columns):
            for number, first, count in zip(numbers.tolist(), ragged.starts(counts), counts, strict=True):
                # Copies, whose alignment does not depend on their place in the stack.
                own = outputs[first : first + count].clone(), targets[first : first + count].clone()
                if self._metrics:
                    self._metrics.add(number, *own)
                if score.losses is None:
                    self._add_own_loss(number, *own)

    def _add_own_loss(self, number: int, outputs: Tensor, targets: Tensor) -> None:
        """It need not be a plain mean, so the chunk's is no sum of its clients'."""
        start, task, sums = self._chunks.starts[number], self._worker.problem.model.task, self._by_piece
        first, end = np.searchsorted(self._bounds, [start, start + len(outputs)]).tolist()
        self._by_chunk[number] = float(task.mean_loss(outputs, targets)) * sums.terms[first:end].sum()
        sums.losses[first:end] = self._by_chunk[number] if end - first == 1 else math.nan
        for piece in range(first, end) if end - first > 1 else ():
            rows = slice(*self._bounds[piece : piece + 2] - start)
            with contextlib.suppress(Exception):  # it may need more samples than the client has
                sums.losses[piece] = float(task.mean_loss(outputs[rows], targets[rows])) * sums.terms[piece]
