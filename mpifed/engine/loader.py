"""Batches for blocks of clients. A client's batches never depend on who shares its block."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.engine.base import Batch, StepLosses
from mpifed.engine.store import SampleStore
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, shuffles

_SAMPLES_AT_ONCE = 2**17


def padded_widths(samples: Array, batch_size: Array | int) -> Array:
    """Few distinct widths, so that small clients still stack, and multiples of 4, which keep the alignment."""
    powers = 1 << np.frexp(samples - 1)[1].astype(np.int64)
    return np.asarray(-(-np.minimum(powers, batch_size) // 4) * 4)


class BatchLoader:
    def __init__(self, store: SampleStore, train: Groups, poll: Callable[[], None]) -> None:
        """`poll` is called before each batch, and raises if the work should be abandoned."""
        self.store, self.train, self.poll = store, train, poll

    def widths(self, jobs: Array) -> Array:
        return padded_widths(self.train.sizes[jobs["client"]], jobs["batch_size"])

    def steps(self, jobs: Array, losses: Tensor | None = None, batches: int = 1) -> Iterator[tuple[Batch, ...]]:
        """Each step's batches, for the clients that are still working. The longest job must be first."""
        stream = self._batches(jobs, jobs["steps"] * batches)
        while step := tuple(islice(stream, batches)):
            shared = StepLosses(None if losses is None else losses[: len(step[0][-1])])
            yield tuple(Batch(*parts, shared) for parts in step)

    def first_batch(self, jobs: Array) -> Batch:
        return Batch(*next(self._batches(jobs, jobs["steps"].clip(max=1))), StepLosses())

    def evaluation_batch(self, rows: Array, starts: Array, counts: Array, width: int) -> Batch:
        """A stretch of `rows` for each model of a block."""
        self.poll()
        places = self.store.index(rows[starts[:, None] + np.minimum(np.arange(width), counts[:, None] - 1)])
        weights = self.store.put(_weights(counts, width))
        return Batch(
            self.store.inputs(places, None),
            self.store.targets(places, trains=False),
            weights,
            counts,
            None,
            StepLosses(),
        )

    def _batches(self, jobs: Array, totals: Array) -> Iterator[tuple[Tensor, Tensor, Tensor, Array, Array]]:
        """Inputs, targets, weights, counts and keys, for the clients whose `totals` are not reached yet."""
        width, done = int(self.widths(jobs[:1])[0]), 0
        while active := int(np.count_nonzero(totals > done)):
            numbers = np.arange(done, min(totals[0], done + max(_SAMPLES_AT_ONCE // (active * width), 1)))[:, None]
            places, counts = self._places(jobs[:active], np.minimum(numbers, totals[:active] - 1), width)
            rows = self.store.index(self.train.rows[places + self.train.starts[jobs["client"][:active], None]])
            keys = derive(jobs["key"][:active], Purpose.BATCH, numbers)
            targets, weights = self.store.targets(rows, trains=True), self.store.put(_weights(counts, width))
            for step, needed in enumerate((totals > numbers).sum(axis=1).tolist()):
                self.poll()
                now = step if needed == active else (step, slice(needed))
                yield self.store.inputs(rows[now], keys[now]), targets[now], weights[now], counts[now], keys[now]
            done += len(numbers)

    def _places(self, jobs: Array, numbers: Array, width: int) -> tuple[Array, Array]:
        """Which of its client's samples each batch holds, as [batches, clients, width], and how many are real."""
        sizes, batch_sizes = self.train.sizes[jobs["client"]], jobs["batch_size"]
        epochs, within = np.divmod(numbers, -(-sizes // batch_sizes))
        spans = epochs[-1] - epochs[0] + 1
        owner = ragged.owners(spans)
        keys = derive(jobs["key"][owner], Purpose.SHUFFLE, epochs[0][owner] + ragged.positions(spans))
        order = shuffles(keys, sizes[owner])
        counts = np.minimum(batch_sizes, sizes - within * batch_sizes)
        firsts = ragged.starts(spans * sizes) + (epochs - epochs[0]) * sizes + within * batch_sizes
        return order[firsts[..., None] + np.minimum(np.arange(width), counts[..., None] - 1)], counts


def _weights(counts: Array, width: int) -> Array:
    return np.asarray((np.arange(width) < counts[..., None]) / counts[..., None])
