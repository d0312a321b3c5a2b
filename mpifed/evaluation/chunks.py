"""Samples to evaluate, in chunks whose bounds depend on the data alone, so that ranks can share them out."""

import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.engine.alignment import aligned, block_copy
from mpifed.engine.base import Batch
from mpifed.engine.loader import padded_widths
from mpifed.models.model import Buffers
from mpifed.ragged import Array, Groups
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker

_INPUTS_A_CHUNK, _OUTPUTS_A_CHUNK, _TOKENS_A_CHUNK = 2**19, 2**23, 2**12


class Chunks:
    def __init__(self, worker: Worker, groups: Groups) -> None:
        """No chunk reaches from one group into the next."""
        longest = worker.setup.experiment.run.eval_batch_size or _usual_size(worker.setup)
        chunks = -(-groups.sizes // longest)
        group, offsets = ragged.owners(chunks), ragged.positions(chunks) * longest
        self.worker, self.rows = worker, groups.rows
        self.by_group = Groups(np.arange(len(group)), chunks)
        """The numbers of each group's chunks."""
        self.starts, self.counts = groups.starts[group] + offsets, np.minimum(groups.sizes[group] - offsets, longest)

    def mine(self) -> Array:
        return np.arange(self.worker.world.rank, len(self.counts), self.worker.world.size)

    def batches(
        self, numbers: Array, models: Tensor, buffers: Buffers, which: Array
    ) -> Iterator[tuple[Array, Tensor, Buffers, Batch]]:
        """Those chunks in stacks, each with its numbers and its models: chunk i goes with `models[which[i]]`."""
        widths = padded_widths(self.counts[numbers], 2**30)
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths == width)
            for places in np.array_split(alike, -(-len(alike) // self.worker.block_size(width))):
                chosen, rows = numbers[places], which[places]
                batch = self.worker.loader.evaluation_batch(self.rows, self.starts[chosen], self.counts[chosen], width)
                y = aligned(models[rows[0], None]) if len(rows) == 1 else block_copy(models[rows])
                yield chosen, y, Buffers(buffers.floats[rows], buffers.integers[rows]), batch


def _usual_size(setup: Setup) -> int:
    """A token stands for a whole embedding, so fewer of those fit."""
    inputs = _INPUTS_A_CHUNK if setup.model.input_dtype.is_floating_point else _TOKENS_A_CHUNK
    by_inputs = int(np.clip(2 ** np.floor(np.log2(inputs / math.prod(setup.federation.input_shape))), 16, 1024))
    return max(min(by_inputs, _OUTPUTS_A_CHUNK // setup.model.task.output_values), 1)
