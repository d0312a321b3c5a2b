"""Converted data, as ranks map it into memory."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.leaks.windows import Windows
from mpifed.errors import reading_file
from mpifed.ragged import Array

log = logging.getLogger(__name__)
NOBODY = -1


@dataclass(frozen=True)
class Corpus:
    """All samples of a data set, before any partition."""

    x: Array
    y: Array
    split: Array
    owner: Array
    names: Array
    """The data's own clients, as UTF-8. Empty if it has none."""
    identity: Array
    """Of each sample's content."""
    window_places: Array
    window_reach: int
    classes: list[Any] | None
    """The label of each class number. None unless the task is classification."""
    task: str
    outputs: int
    """Classes, labels or targets."""
    target_shape: list[int]
    """As it was given. Regression's `y` is flat."""
    targets_are_padded: bool
    """Under regression, where the padding is NaN."""
    fields: list[tuple[str, list[int], str]]
    """If a sample has several inputs, which lie side by side: each one's name, shape and NumPy kind."""
    is_padded: bool
    encoding: dict[str, Any]
    """How text or a table became the inputs."""
    scale: float
    all_integers: bool
    """Whether the inputs could be tokens."""
    extreme_rows: list[int]
    """Those with the least and the greatest value."""
    digest: str
    notes: list[str]
    warnings: list[str]

    @property
    def shapes(self) -> dict[str, list[int | None]]:
        """Of a sample's inputs and of its targets. A length that varies is None."""
        found: dict[str, list[Any]] = {f"input {name}": list(shape) for name, shape, _ in self.fields}
        found = found or {"inputs": list(self.x.shape[1:])}
        varies = self.is_padded or "tokens" in self.encoding
        found = {name: [None, *shape[1:]] if varies and len(shape) < 3 else shape for name, shape in found.items()}
        return found | ({} if self.task in ("classification", "tokens") else {"targets": list(self.y.shape[1:])})

    @property
    def windows(self) -> Windows:
        return Windows(self.window_places, self.window_reach)

    @property
    def span(self) -> tuple[float, float]:
        return self.x[self.extreme_rows[0]].min(), self.x[self.extreme_rows[1]].max()

    def log_notes(self) -> None:
        """At each launch, since the one that converted the data may have been another's."""
        for note in self.notes:
            log.info(note)
        for warning in self.warnings:
            log.warning(warning)


def open_corpus(folder: Path) -> Corpus:
    with reading_file(folder, f"Cannot open the cached data in {folder}", "Run the same command again."):
        facts = json.loads((folder / "facts.json").read_text())
        # The kernel would set memory aside for a writable map, and refuse one that is larger than all it has.
        arrays = {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in folder.glob("*.npy")}
        return Corpus(**(facts | arrays))
