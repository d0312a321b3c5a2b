"""Finding out whether a torch Dataset gives other samples each time it is read, as one with random transforms does."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.arrays import holds_text
from mpifed.data.readers.collation import samples_of_items
from mpifed.data.samples import Samples
from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.randomness import global_state, seeded_globally, streams_set_aside

USE_GLOBAL_GENERATORS = "Draw from torch's, NumPy's or Python's global generator, which mpifed seeds for each batch."

_FIRST_REPEATS = 32
_LATER_REPEATS = 4
_FEWEST_SECOND_READS = 256


def items_of(dataset: Any) -> Iterable[Any]:
    """Return a Dataset's items. One that is read by index need not raise IndexError at its end."""
    if isinstance(dataset, Iterable):
        return dataset
    return (dataset[row] for row in range(len(dataset)))


def read_rows(dataset: Any, rows: Array, origin: str) -> Samples:
    return samples_of_items([dataset[row] for row in rows.tolist()], origin)


def are_equal(ours: Array, theirs: Array) -> bool:
    return ours.shape == theirs.shape and ours.tobytes() == theirs.tobytes()


class DrawWatch:
    """Watches the global generators while a Dataset is read, and reads it again where they were drawn from."""

    def __init__(self, dataset: Any, origin: str) -> None:
        self._dataset = dataset
        self._origin = origin
        self._state = global_state()
        self._has_drawn = False
        self._has_index = _has_index(dataset)

    def marked(self, samples: Samples) -> Samples:
        """Return the samples that have just been read, with what another read would draw anew."""
        state_before = self._state
        self._state = global_state()
        has_drawn = self._state != state_before
        self._has_drawn |= has_drawn
        if not self._has_index:
            return samples

        rows = samples.first_row + np.arange(len(samples.y))
        self._refuse_hidden_state(rows)
        redrawn = self._redrawn_parts(samples, rows) if has_drawn else ()
        if not redrawn:
            return samples
        if holds_text(samples.x):
            raise BadInput(
                f"{self._origin} changes its texts at random, but text is tokenized once. "
                "Let it give tokens, or return list(dataset) to train on a single draw."
            )
        note = f"{self._origin} draws at random, so it is read anew for each training batch."
        return replace(samples, redrawn=redrawn).with_notes([note])

    def refuse_random_stream(self) -> None:
        """Raise BadInput for a Dataset without an index whose samples, and not just their order, are random."""
        if self._has_index or not self._has_drawn:
            return
        if self._contents(seed=1) != self._contents(seed=2):
            raise BadInput(
                f"{self._origin} draws its samples at random, but has no index by which to draw one again. "
                "Give it __len__ and __getitem__, or return list(dataset) to train on a single draw."
            )

    def _redrawn_parts(self, samples: Samples, rows: Array) -> tuple[str, ...]:
        parts = set[str]()
        with streams_set_aside():
            for _ in range(0, _FEWEST_SECOND_READS, len(rows)):
                again = read_rows(self._dataset, rows, self._origin)
                # A rare transform may not show, but its draws do. A Dataset that seeds each read ends where it did.
                if global_state() != self._state or not are_equal(again.x, samples.x):
                    parts.add("inputs")
                if not are_equal(again.y, samples.y):
                    parts.add("targets")
        return tuple(sorted(parts))

    def _refuse_hidden_state(self, rows: Array) -> None:
        """Raise BadInput if one seed gives two results, which no other rank or launch could then repeat."""
        count = _LATER_REPEATS if rows[0] else _FIRST_REPEATS
        tried = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
        with seeded_globally(1):
            first = read_rows(self._dataset, tried, self._origin)
        with seeded_globally(1):
            second = read_rows(self._dataset, tried, self._origin)
        if not (are_equal(first.x, second.x) and are_equal(first.y, second.y)):
            raise BadInput(
                f"{self._origin} gives other samples at each read, from a generator or a counter of its own. "
                f"{USE_GLOBAL_GENERATORS} To train on a single draw, return list(dataset)."
            )

    def _contents(self, seed: int) -> list[int]:
        """Return a hash of each item of one pass, in an order of their own."""
        with seeded_globally(seed):
            each_item = (samples_of_items([item], self._origin) for item in self._dataset)
            return sorted(hash(item.x.tobytes() + item.y.tobytes()) for item in each_item)


def _has_index(dataset: Any) -> bool:
    """Tell whether items are made when they are asked for by number. A list has made its own already."""
    from torch.utils.data import IterableDataset

    if isinstance(dataset, list | tuple | np.ndarray | IterableDataset):
        return False
    return hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
