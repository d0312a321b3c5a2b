"""Converted data, as ranks map it into memory."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from mpifed.data.arrays import mapped
from mpifed.data.sparse import SparseRows
from mpifed.errors import reading_file
from mpifed.ragged import Array

log = logging.getLogger(__name__)

NOBODY = -1
"""The owner of a sample that belongs to no client."""


class Windows(NamedTuple):
    """Where samples lie in the series that they were cut from. Two overlap if at most `reach` places apart."""

    places: Array
    reach: int
    """It is 0 if the samples are no sliding windows."""


@dataclass(frozen=True)
class Corpus:
    """All samples of a data set, before any partition."""

    # The arrays, each in a file of its name
    x: Array
    y: Array
    split: Array
    owner: Array
    """Each sample's place among `names`, or `NOBODY`."""
    names: Array
    """The data's own clients, as UTF-8. It is empty if the data has none."""
    identity: Array
    """A hash of each sample's content, as `leaks.identity` defines it."""
    window_places: Array

    # The targets
    task: str
    outputs: int
    """The number of classes, labels or targets."""
    classes: list[Any] | None
    """The label of each class number, if the task is classification."""
    target_shape: list[int]
    """The shape of a sample's targets as they were given. Under regression, `y` has them flat."""
    targets_are_padded: bool
    """Whether regression's targets are padded with NaN."""

    # The inputs
    fields: list[tuple[str, list[int], str]]
    """If a sample has several inputs, which lie side by side in its row: each one's name, shape and NumPy kind."""
    is_padded: bool
    encoding: dict[str, Any]
    """How text or a table became the inputs."""
    scale: float
    all_integers: bool
    """Whether the inputs could be tokens."""
    extreme_rows: list[int]
    """The rows that hold the least and the greatest value."""
    window_reach: int

    digest: str
    notes: list[str]
    warnings: list[str]
    group: Array | None = None
    """Each sample's value in the column of `partition.by`. Numbers are floats, and categories are whole numbers."""

    @property
    def shapes(self) -> dict[str, list[int | None]]:
        """The shapes of a sample's inputs and targets, by their names in messages. A length that varies is None."""
        shapes: dict[str, list[Any]] = {f"input {name}": list(shape) for name, shape, _ in self.fields}
        if not shapes:
            shapes["inputs"] = list(self.x.shape[1:])
        if self.is_padded or "tokens" in self.encoding:
            shapes = {name: [None, *shape[1:]] if len(shape) < 3 else shape for name, shape in shapes.items()}
        if self.task not in ("classification", "tokens"):
            shapes["targets"] = list(self.y.shape[1:])
        return shapes

    @property
    def windows(self) -> Windows:
        return Windows(self.window_places, self.window_reach)

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest input value."""
        lowest, highest = self.extreme_rows
        return self.x[lowest].min(), self.x[highest].max()

    def log_notes(self) -> None:
        """Say how the data was read. Each launch does, since the one that converted it may have been someone else's."""
        for note in self.notes:
            log.info(note)
        for warning in self.warnings:
            log.warning(warning)


def open_corpus(entry: Path) -> Corpus:
    """Map a cache entry into memory."""
    with reading_file(entry, f"Cannot open the cached data in {entry}", "Run the same command again."):
        facts = json.loads((entry / "facts.json").read_text())
        arrays = {file.stem: mapped(file) for file in entry.glob("*.npy")}
        return Corpus(**(facts | arrays | {"x": open_inputs(entry)}))


def open_inputs(entry: Path) -> Array:
    """Map an entry's inputs into memory. Sparse ones stand in for the array that they would fill."""
    file = entry / "x.npy"
    return mapped(file) if file.exists() else cast(Array, SparseRows.open(file))
