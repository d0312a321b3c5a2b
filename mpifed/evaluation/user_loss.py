"""A loss of the user's on held-out samples.

It need not be a plain mean over samples: a cross-entropy with class weights is not. So a set's loss cannot be made
from those of its chunks, and is measured on all of its outputs at once where they fit.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpifed import ragged
from mpifed.errors import blamed_on
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.kept_outputs import KeptOutputs
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_MOST_OUTPUTS = 2**27
"""Beyond this many values, the set's loss is the mean of its chunks'."""


class WholeSetLoss(NamedTuple):
    """The losses that no single chunk can give."""

    mean: float
    """The loss of the whole set."""
    by_client: dict[int, float]
    """The loss of each client whose samples lie in several chunks."""


class UserLoss:
    """The user's loss in one evaluation of one set, whose samples are those of one client after another."""

    def __init__(self, chunks: Chunks, client_sizes: Array) -> None:
        self._chunks = chunks
        self._model = chunks.worker.setup.model
        self._client_sizes = client_sizes
        fits = len(chunks.rows) * self._model.task.output_values <= _MOST_OUTPUTS
        self._kept = KeptOutputs(chunks) if fits and chunks.count > 1 else None

    def of_chunk(self, number: int, outputs: Tensor, targets: Tensor) -> float:
        """Return a chunk's loss, and keep its outputs for `of_whole_set`."""
        if self._kept:
            self._kept.add(number, outputs)
        return float(self._model.task.mean_loss(outputs, targets))

    def of_client(self, outputs: Tensor, targets: Tensor) -> float:
        """Return a client's loss, or NaN if it fails. It may need more samples than the client has."""
        try:
            return float(self._model.task.mean_loss(outputs, targets))
        except Exception:
            return math.nan

    def of_whole_set(self) -> WholeSetLoss | None:
        """Return the losses on all outputs at once, or None if the chunks' must do. All ranks call this together."""
        if self._kept is None:
            return None
        gathered = self._kept.gather()
        return self._chunks.worker.world.on_root(lambda: self._measure(*gathered) if gathered else None)

    def _measure(self, outputs: Tensor, targets: Tensor) -> WholeSetLoss:
        outputs = outputs.to(self._model.device)
        targets = targets.to(self._model.device)
        starts = ragged.starts(self._client_sizes)
        ends = starts + self._client_sizes
        chunk_starts = self._chunks.starts
        is_in_several_chunks = np.searchsorted(chunk_starts, starts, "right") < np.searchsorted(chunk_starts, ends)

        by_client = {}
        with blamed_on("model.loss fails on the held-out samples", "Check it."), seeded_globally(0), torch.no_grad():
            for client in np.flatnonzero(is_in_several_chunks).tolist():
                samples = slice(starts[client], ends[client])
                by_client[client] = self.of_client(outputs[samples].clone(), targets[samples].clone())
            return WholeSetLoss(float(self._model.task.mean_loss(outputs, targets)), by_client)
