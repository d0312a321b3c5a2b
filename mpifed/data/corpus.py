"""Converted data, as ranks map it into memory."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.errors import reading_file
from mpifed.ragged import Array

log = logging.getLogger(__name__)
NOBODY = -1


@dataclass(frozen=True)
class Corpus:
    """All samples of a data set, before any partition."""

    x: Array
    y: Array
    part: Array
    owner: Array
    names: Array
    """The data's own clients, as UTF-8. Empty if it has none."""
    classes: list[Any] | None
    """The label of each class number. None unless the task is classification."""
    task: str
    outputs: int
    """Classes, labels or targets."""
    target_shape: list[int]
    """As it was given. Regression's `y` is flat."""
    fields: list[tuple[str, list[int], str]]
    """If a sample has several inputs, which lie side by side: each one's name, shape and NumPy kind."""
    is_padded: bool
    encoding: dict[str, Any]
    """How text or a table became the inputs."""
    scale: float
    all_integers: bool
    """Whether the inputs could be tokens."""
    digest: str
    notes: list[str]
    warnings: list[str]

    def tell(self) -> None:
        """At each launch, since the one that converted the data may have been another's."""
        for note in self.notes:
            log.info(note)
        for warning in self.warnings:
            log.warning(warning)


def open_corpus(folder: Path) -> Corpus:
    with reading_file(folder, f"Cannot open the cached data in {folder}", "Run the same command again."):
        facts = json.loads((folder / "facts.json").read_text())
        # Copy-on-write pages are shared like read-only ones, and torch accepts them without a warning.
        arrays = {file.stem: np.asarray(np.load(file, mmap_mode="c")) for file in folder.glob("*.npy")}
        return Corpus(**(facts | arrays))
