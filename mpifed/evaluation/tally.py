"""Loss and accuracy on one set of held-out samples, added up in the same order on any number of ranks."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.errors import BadInput, Diverged, fitting_in_memory
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.metrics import Metrics
from mpifed.evaluation.own_loss import OwnLoss
from mpifed.models.model import Buffers, Weights
from mpifed.ragged import Array


class Sums(NamedTuple):
    losses: Array
    terms: Array
    correct: Array
    usual_losses: Array
    """Of the task's own loss, beside one of the user's."""

    def total(self) -> "Sums":
        return Sums(*(values.sum() for values in self))

    def means(self, prefix: str) -> dict[str, Array]:
        return {f"{prefix}_loss": self.mean(self.losses), f"{prefix}_accuracy": self.mean(self.correct)}

    def mean(self, sums: Array) -> Array:
        return np.asarray(sums / np.where(self.terms, self.terms, math.nan))


class Tally:
    """It counts by pieces, which end where a chunk or a client does. So each sum comes from one rank."""

    def __init__(self, chunks: Chunks, metrics: Metrics | None = None, client_sizes: Array | None = None) -> None:
        """With `client_sizes`, the chunks' rows are those of one client after another."""
        self._chunks, self._worker, self._metrics = chunks, chunks.worker, metrics
        self._task = chunks.worker.setup.model.task
        self._sizes = np.array([len(chunks.rows)]) if client_sizes is None else client_sizes
        self._own_loss = OwnLoss(chunks, self._sizes) if self._task.has_own_loss else None
        is_first = np.zeros(len(chunks.rows) + 1, bool)
        is_first[chunks.starts] = is_first[ragged.starts(self._sizes)] = is_first[-1] = True
        self._bounds = np.flatnonzero(is_first)
        self._totals = np.zeros(1 + len(chunks.counts) + len(Sums._fields) * (len(self._bounds) - 1))
        self._unusable, self._by_chunk, by_piece = np.split(self._totals, [1, 1 + len(chunks.counts)])
        self._by_piece = Sums(*by_piece.reshape(len(Sums._fields), -1))
        self._whole: tuple[float, dict[int, float]] | None = None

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
        """On all ranks together."""
        self._worker.world.allreduce(self._totals)
        if self._own_loss and not self._unusable[0]:
            self._whole = self._own_loss.of_the_whole()

    def check_outputs(self, round_number: int) -> None:
        """Outputs that are no numbers would be scored as class 0, so they end the run."""
        if self._unusable[0] and not round_number:
            raise BadInput("The untrained model's outputs are not finite. Check the model and the inputs' scale.")
        if self._unusable[0]:
            raise Diverged(f"In round {round_number}, the model's outputs are not finite. Lower local.lr.")

    def total(self) -> Sums:
        sums = self._by_piece.total()
        return sums._replace(losses=self._whole[0] * sums.terms if self._whole else self._by_chunk.sum())

    def by_client(self) -> Sums:
        owners = np.searchsorted(self._sizes.cumsum(), self._bounds[:-1], "right")
        sums = Sums(*(np.bincount(owners, values, len(self._sizes)) for values in self._by_piece))
        for client, loss in self._whole[1].items() if self._whole else ():
            sums.losses[client] = loss * sums.terms[client]
        return sums

    def _add_stack(self, numbers: Array, outputs: Tensor, targets: Tensor) -> None:
        counts, score = self._chunks.counts[numbers], self._task.score(outputs, targets)
        may_be_unusable = score.losses is None or not np.isfinite(score.losses).all()
        if may_be_unusable and not self._task.are_usable(outputs, targets):
            self._unusable += 1
        places = np.repeat(self._chunks.starts[numbers], counts) + ragged.positions(counts)
        pieces = np.searchsorted(self._bounds, places, "right") - 1
        for sums, values in zip(self._by_piece, score, strict=True):
            if values is not None:
                np.add.at(sums, pieces, values.astype(np.float64))
        if score.losses is not None:
            np.add.at(self._by_chunk, np.repeat(numbers, counts), score.losses)
        if not self._unusable[0] and (self._own_loss or (self._metrics and self._metrics.columns)):
            for number, first, count in zip(numbers.tolist(), ragged.starts(counts), counts, strict=True):
                # Copies, whose alignment does not depend on their place in the stack.
                own = outputs[first : first + count].clone(), targets[first : first + count].clone()
                if self._metrics:
                    self._metrics.add(number, *own)
                if self._own_loss:
                    self._add_own_loss(self._own_loss, number, *own)

    def _add_own_loss(self, loss: OwnLoss, number: int, outputs: Tensor, targets: Tensor) -> None:
        start, sums = self._chunks.starts[number], self._by_piece
        first, end = np.searchsorted(self._bounds, [start, start + len(outputs)]).tolist()
        self._by_chunk[number] = loss.of_chunk(number, outputs, targets) * sums.terms[first:end].sum()
        if end - first == 1:
            sums.losses[first] = self._by_chunk[number]
            return
        for piece in range(first, end):
            rows = slice(*self._bounds[piece : piece + 2] - start)
            sums.losses[piece] = loss.of_client(outputs[rows], targets[rows]) * sums.terms[piece]
