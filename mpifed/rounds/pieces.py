"""Samples to evaluate, in pieces whose bounds depend on the data alone, so that ranks can share them out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.algorithms.block import Tools
from mpifed.engine.base import Batch, aligned, block_copy
from mpifed.engine.feed import padded_widths
from mpifed.ragged import Array, Groups

_VALUES_A_PIECE = 2**19


@dataclass(frozen=True)
class Pieces:
    rows: Array
    by_group: Groups
    """The numbers of each group's pieces."""
    starts: Array
    counts: Array

    @classmethod
    def cut(cls, groups: Groups, sample_size: int) -> "Pieces":
        longest = int(np.clip(2 ** np.floor(np.log2(_VALUES_A_PIECE / sample_size)), 16, 1024))
        pieces = -(-groups.sizes // longest)
        group, offsets = ragged.owners(pieces), ragged.positions(pieces) * longest
        counts = np.minimum(groups.sizes[group] - offsets, longest)
        return cls(groups.rows, Groups(np.arange(len(group)), pieces), groups.starts[group] + offsets, counts)

    def batches(
        self, tools: Tools, numbers: Array, models: Tensor, which: Array
    ) -> Iterator[tuple[Array, Tensor, Batch]]:
        """Those pieces in stacks, each with its numbers and its models: piece i goes with `models[which[i]]`."""
        widths = padded_widths(self.counts[numbers], 2**30)
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths == width)
            for places in np.array_split(alike, -(-len(alike) // tools.engine.block_size(width))):
                chosen, rows = numbers[places], which[places]
                batch = tools.feed.evaluation_batch(self.rows, self.starts[chosen], self.counts[chosen], width)
                y = aligned(models[rows[0], None]) if len(rows) == 1 else block_copy(models[rows])
                yield chosen, y, batch
