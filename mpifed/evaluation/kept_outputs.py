"""A set's outputs, brought together for a function of the user's that needs them all at once."""

import numpy as np
import torch
from torch import Tensor

from mpifed.data.arrays import padded_to
from mpifed.evaluation.chunks import Chunks
from mpifed.ragged import Array


class KeptOutputs:
    """The outputs of this rank's chunks, in host memory."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._by_chunk: dict[int, Array] = {}

    def add(self, number: int, outputs: Tensor) -> None:
        self._by_chunk[number] = outputs.cpu().numpy().copy()

    def gather(self) -> tuple[Tensor, Tensor] | None:
        """Return the whole set's outputs and targets on rank 0, and None elsewhere. All ranks call this together."""
        worker = self._chunks.worker
        by_chunk: dict[int, Array] = {}
        for of_one_rank in worker.world.gather(self._by_chunk):
            by_chunk |= of_one_rank
        if not by_chunk:
            return None

        outputs = [by_chunk[number] for number in sorted(by_chunk)]
        if outputs[0].ndim > 2:  # these are sequences, which each chunk may have cut at its own longest
            longest = max(chunk.shape[1] for chunk in outputs)
            outputs = [padded_to(chunk, longest, 0) for chunk in outputs]
        targets = worker.setup.federation.corpus.y[self._chunks.rows]
        return torch.from_numpy(np.concatenate(outputs)), torch.from_numpy(targets)
