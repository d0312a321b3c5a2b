"""A set's outputs, brought together for a function that needs them all at once."""

import numpy as np
import torch
from torch import Tensor

from mpifed.data.samples import padded_to
from mpifed.evaluation.chunks import Chunks
from mpifed.ragged import Array


class KeptOutputs:
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._outputs: dict[int, Array] = {}

    def add(self, number: int, outputs: Tensor) -> None:
        self._outputs[number] = outputs.cpu().numpy().copy()

    def gathered(self) -> tuple[Tensor, Tensor] | None:
        """On all ranks together. Rank 0 gets the outputs and their targets."""
        worker = self._chunks.worker
        by_number = {number: values for part in worker.world.gather(self._outputs) for number, values in part.items()}
        if not (parts := [by_number[number] for number in sorted(by_number)]):
            return None
        if parts[0].ndim > 2:  # sequences, which each chunk may have cut at its own longest
            longest = max(part.shape[1] for part in parts)
            parts = [padded_to(part, longest, 0) for part in parts]
        targets = worker.setup.federation.corpus.y[self._chunks.rows]
        return torch.from_numpy(np.concatenate(parts)), torch.from_numpy(targets)
