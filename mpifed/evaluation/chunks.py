"""Samples to evaluate, cut into chunks that the ranks can share out."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.capacity.portion import Portion
from mpifed.engine.alignment import aligned, block_copy
from mpifed.engine.base import Batch, Engine
from mpifed.engine.loader import padded_widths
from mpifed.models.model import Buffers, Weights
from mpifed.ragged import Array, Groups
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker

_INPUTS_A_CHUNK = 2**19
_TOKENS_A_CHUNK = 2**12
"""A token stands for a whole embedding, so fewer of those fit."""
_OUTPUTS_A_CHUNK = 2**23
_FEWEST_SAMPLES = 16
_MOST_SAMPLES = 1024
_NO_BATCH_LIMIT = 2**30


class ChunkModels(NamedTuple):
    """The models that some chunks are scored with."""

    parameters: Tensor
    """It has one row for each model."""
    buffers: Buffers
    of_chunk: Array
    """The row of each chunk's model."""
    portions: Sequence[Portion] = ()
    """What each model holds, if they are not whole."""

    @classmethod
    def one_for_all(cls, weights: Weights, chunks: int) -> "ChunkModels":
        return cls(weights.parameters[None], weights.buffers.repeated(1), np.zeros(chunks, np.int64))


class ChunkStack(NamedTuple):
    """Chunks of one padded width, which the engine takes at once. Each field has one row for each."""

    numbers: Array
    parameters: Tensor
    buffers: Buffers
    batch: Batch
    engine: Engine


class Chunks:
    """Groups of samples, cut into numbered chunks. No chunk reaches from one group into the next.

    The bounds depend on the data alone, and never on the number of ranks.
    """

    def __init__(self, worker: Worker, groups: Groups, size: int | None = None) -> None:
        chunk_size = size or worker.setup.experiment.run.eval_batch_size or _default_chunk_size(worker.setup)
        chunks_a_group = -(-groups.sizes // chunk_size)
        group = ragged.owners(chunks_a_group)
        offsets = ragged.positions(chunks_a_group) * chunk_size

        self.worker = worker
        self.rows = groups.rows
        """The samples' rows in the data."""
        self.starts = groups.starts[group] + offsets
        """Where each chunk starts among `rows`."""
        self.sizes = np.minimum(groups.sizes[group] - offsets, chunk_size)
        self.by_group = Groups(np.arange(len(group)), chunks_a_group)
        """The numbers of each group's chunks."""

    @classmethod
    def of_one_group(cls, worker: Worker, rows: Array) -> "Chunks":
        return cls(worker, Groups(rows, np.array([len(rows)])))

    @property
    def count(self) -> int:
        return len(self.sizes)

    def mine(self) -> Array:
        """Return the numbers of this rank's share of the chunks."""
        return np.arange(self.worker.world.rank, self.count, self.worker.world.size)

    def stacks(self, numbers: Array, models: ChunkModels) -> Iterator[ChunkStack]:
        """Yield those chunks with their models, in stacks that fit the memory."""
        widths = padded_widths(self.sizes[numbers], _NO_BATCH_LIMIT)
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths == width)
            stacks = math.ceil(len(alike) / self.worker.block_size(width))
            for places in np.array_split(alike, stacks):
                yield self._stack(numbers[places], width, models, models.of_chunk[places])

    def _stack(self, numbers: Array, width: int, models: ChunkModels, rows: Array) -> ChunkStack:
        batch = self.worker.loader.evaluation_batch(self.rows, self.starts[numbers], self.sizes[numbers], width)
        if len(rows) == 1:
            parameters = aligned(models.parameters[rows[0], None])  # a large model is not copied
        else:
            parameters = block_copy(models.parameters[rows])
        buffers = Buffers(models.buffers.floats[rows], models.buffers.integers[rows])
        engine = self.worker.engine
        if models.portions:
            engine = self.worker.engine_of([models.portions[row] for row in rows])
        return ChunkStack(numbers, parameters, buffers, batch, engine)


def _default_chunk_size(setup: Setup) -> int:
    """Return a number of samples whose inputs and outputs both stay within their limits."""
    inputs_a_chunk = _INPUTS_A_CHUNK if setup.model.input_dtype.is_floating_point else _TOKENS_A_CHUNK
    fitting = inputs_a_chunk / math.prod(setup.federation.input_shape)
    power_of_two = 2 ** np.floor(np.log2(fitting))
    by_inputs = int(np.clip(power_of_two, _FEWEST_SAMPLES, _MOST_SAMPLES))
    by_outputs = _OUTPUTS_A_CHUNK // setup.model.task.output_values
    return max(min(by_inputs, by_outputs), 1)
