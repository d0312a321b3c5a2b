"""Batches for blocks of clients. A client's batches never depend on who shares its block."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.engine.base import Batch, StepLosses
from mpifed.engine.store import SampleStore
from mpifed.engine.transforms.batches import Transforms
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, shuffles

_BatchFields = tuple[Tensor, Tensor, Tensor, Array, Array]
"""A `Batch`'s inputs, targets, weights, counts and keys."""

_SAMPLES_AT_ONCE = 2**17
"""The rows of about this many samples are looked up together, for several steps ahead."""


def padded_widths(samples: Array, batch_size: Array | int) -> Array:
    """Return the width of the batches of clients with that many samples.

    A client with less than a batch gets the next power of two, so that there are few widths and small clients still
    share blocks. Every width is a multiple of 4, which keeps the rows aligned.
    """
    powers_of_two = 1 << np.frexp(samples - 1)[1].astype(np.int64)
    widths = np.minimum(powers_of_two, batch_size)
    return np.asarray(-(-widths // 4) * 4)


class BatchLoader:
    """Cuts each client's samples into batches. Every epoch has a shuffle of its own, which the job's key decides."""

    def __init__(
        self, store: SampleStore, train: Groups, poll: Callable[[], None], transforms: Transforms | None = None
    ) -> None:
        """`poll` is called before each batch, and raises if the work should be abandoned."""
        self.store = store
        self.train = train
        self.poll = poll
        self.transforms = transforms

    def widths(self, jobs: Array) -> Array:
        """Return the padded width of each job's batches."""
        return padded_widths(self.train.sizes[jobs["client"]], jobs["batch_size"])

    def steps(self, jobs: Array, losses: Tensor | None = None, batches: int = 1) -> Iterator[tuple[Batch, ...]]:
        """Yield that many batches for each step, for the clients that are still working. The longest job is first."""
        stream = self._batches(jobs, jobs["steps"] * batches)
        while step := tuple(islice(stream, batches)):
            clients = len(step[0][-1])
            step_losses = StepLosses(None if losses is None else losses[:clients])
            yield tuple(Batch(*fields, step_losses) for fields in step)

    def first_batch(self, jobs: Array) -> Batch:
        """Return the batch of the jobs' first step."""
        fields = next(self._batches(jobs, jobs["steps"].clip(max=1)))
        return Batch(*fields, StepLosses())

    def evaluation_batch(self, rows: Array, starts: Array, counts: Array, width: int) -> Batch:
        """Return a batch in which model i of a block gets the counts[i] rows from rows[starts[i]] on."""
        self.poll()
        chosen = self.store.index(rows[_padded_ranges(starts, counts, width)])
        weights = self.store.put(_sample_weights(counts, width))
        inputs = self.store.inputs(chosen, keys=None)
        targets = self.store.targets(chosen, is_training=False)
        return Batch(inputs, targets, weights, counts, keys=None, losses=StepLosses())

    def trial_batch(self, counts: Array) -> Batch:
        """Return a training batch of the first samples, for made-up clients with that many each."""
        rows = np.resize(self.train.rows[: counts.sum()], counts.sum())
        width = int(padded_widths(counts, counts).max())
        batch = self.evaluation_batch(rows, ragged.starts(counts), counts, width)
        return replace(batch, keys=derive(0, np.arange(len(counts))))

    def _batches(self, jobs: Array, totals: Array) -> Iterator[_BatchFields]:
        """Yield batch 0, 1, 2 and so on, each for the clients whose total number of batches is not reached yet."""
        width = int(self.widths(jobs[:1])[0])
        done = 0
        while done < totals[0]:
            # All but the inputs is prepared for several batches at once, as [batches, clients, ...].
            clients = int(np.count_nonzero(totals > done))
            at_once = max(_SAMPLES_AT_ONCE // (clients * width), 1)
            numbers = np.arange(done, min(totals[0], done + at_once))[:, None]
            last_numbers = totals[:clients] - 1
            host_rows, counts = self._rows(jobs[:clients], np.minimum(numbers, last_numbers), width)
            rows = self.store.index(host_rows)
            keys = derive(jobs["key"][:clients], Purpose.BATCH, numbers)
            targets = self.store.targets(rows, is_training=True)
            weights = self.store.put(_sample_weights(counts, width))
            still_working = (totals > numbers).sum(axis=1).tolist()
            for i, working in enumerate(still_working):
                self.poll()
                now = i if working == clients else (i, slice(working))  # One index is quicker than two.
                if self.transforms is None:
                    yield self.store.inputs(rows[now], keys[now]), targets[now], weights[now], counts[now], keys[now]
                else:
                    x, y = self.transforms.batches(host_rows[now], counts[now], keys[now])
                    yield self.store.prepared(x, keys[now]), y, weights[now], counts[now], keys[now]
            done += len(numbers)

    def _rows(self, jobs: Array, numbers: Array, width: int) -> tuple[Array, Array]:
        """Return the rows of the batches with those numbers, as [batches, clients, width], and how many are real."""
        sizes = self.train.sizes[jobs["client"]]
        batch_sizes = jobs["batch_size"]
        batches_an_epoch = -(-sizes // batch_sizes)
        epochs, batch_in_epoch = np.divmod(numbers, batches_an_epoch)

        # `order` holds a shuffle for each epoch that these batches touch, one client after another.
        first_epochs = epochs[0]
        epoch_counts = epochs[-1] - first_epochs + 1
        owners = ragged.owners(epoch_counts)
        shuffled_epochs = first_epochs[owners] + ragged.positions(epoch_counts)
        order = shuffles(derive(jobs["key"][owners], Purpose.SHUFFLE, shuffled_epochs), sizes[owners])

        samples_done = batch_in_epoch * batch_sizes
        counts = np.minimum(batch_sizes, sizes - samples_done)
        starts = ragged.starts(epoch_counts * sizes) + (epochs - first_epochs) * sizes + samples_done
        places = order[_padded_ranges(starts, counts, width)]
        return self.train.rows[places + self.train.starts[jobs["client"], None]], counts


def _padded_ranges(starts: Array, counts: Array, width: int) -> Array:
    """Return start, start + 1, ... along a new last axis. After `count` numbers, the last one is repeated."""
    return np.asarray(starts[..., None] + np.minimum(np.arange(width), counts[..., None] - 1))


def _sample_weights(counts: Array, width: int) -> Array:
    """Return 1 / count for the real samples and 0 for the padding, along a new last axis."""
    return np.asarray((np.arange(width) < counts[..., None]) / counts[..., None])
