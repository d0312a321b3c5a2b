"""A loss of the user's on held-out samples. It need not be a plain mean, so no chunk's value stands for a set's."""

import contextlib
import math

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


class OwnLoss:
    def __init__(self, chunks: Chunks, client_sizes: Array) -> None:
        self._chunks, self._model, self._sizes = chunks, chunks.worker.setup.model, client_sizes
        fits = len(chunks.rows) * self._model.task.output_values <= _MOST_OUTPUTS
        self._kept = KeptOutputs(chunks) if fits and len(chunks.counts) > 1 else None

    def of_chunk(self, number: int, outputs: Tensor, targets: Tensor) -> float:
        if self._kept:
            self._kept.add(number, outputs)
        return float(self._model.task.mean_loss(outputs, targets))

    def of_client(self, outputs: Tensor, targets: Tensor) -> float:
        with contextlib.suppress(Exception):  # it may need more samples than the client has
            return float(self._model.task.mean_loss(outputs, targets))
        return math.nan

    def of_the_whole(self) -> tuple[float, dict[int, float]] | None:
        """On all ranks together: the set's, and that of each client whose samples lie in several chunks."""
        if self._kept is None:
            return None
        whole = self._kept.gathered()
        return self._chunks.worker.world.on_root(lambda: whole and self._measured(*whole))

    def _measured(self, outputs: Tensor, targets: Tensor) -> tuple[float, dict[int, float]]:
        outputs, targets = outputs.to(self._model.device), targets.to(self._model.device)
        starts = ragged.starts(self._sizes)
        ends = starts + self._sizes
        is_cut = np.searchsorted(self._chunks.starts, starts, "right") < np.searchsorted(self._chunks.starts, ends)
        by_client = {}
        with blamed_on("model.loss fails on the held-out samples", "Check it."), seeded_globally(0), torch.no_grad():
            for client in np.flatnonzero(is_cut).tolist():
                rows = slice(starts[client], ends[client])
                by_client[client] = self.of_client(outputs[rows].clone(), targets[rows].clone())
            return float(self._model.task.mean_loss(outputs, targets)), by_client
