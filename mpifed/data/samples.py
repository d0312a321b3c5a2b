"""Samples as a reader hands them over: a portion at a time, so that no data set has to fit in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.splits import TRAIN
from mpifed.errors import BadInput
from mpifed.ragged import Array

UNLABELLED = -100
"""The class number of a sample or a position that has no label, as in torch's losses."""


@dataclass(frozen=True)
class Samples:
    """One portion of a data set, with what is needed to point at any of its samples in a message."""

    origin: str
    """The file, and the place in it."""
    x: Array
    """The inputs, with named fields if a sample has several. Those of a tuple are named by their places."""
    y: Array
    client: Array | None = None
    """Each sample's client id, or one id for all."""
    split: int | Array = TRAIN
    group: Array | None = None
    """Each sample's value in the column that `partition.by` names."""

    # For messages
    places: Array | None = None
    """Where each sample stands in its file. If unset, the samples are counted from `first_row`."""
    place_unit: str = "line"
    first_row: int = 0
    notes: Sequence[str] = ()
    """What the user should be told about how the file was read."""
    warnings: Sequence[str] = ()

    # What the conversion must allow for
    may_be_grey: bool = False
    """Whether these are decoded images, so that one channel can stand for three."""
    may_pad: bool = False
    """Whether another portion's rows may be longer."""
    is_padded: bool = False
    label_lengths: Array | None = None
    """If the labels are padded, each row's length before that."""
    may_have_gaps: bool = False
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """How the inputs were made. It is the same in all portions."""
    redrawn: Sequence[str] = ()
    """Which of `inputs` and `targets` a Dataset draws anew whenever it is read."""

    # For text
    usual_tokenizer: str = ""
    """The tokenizer to use if the experiment names none. It is set only if `x` is text."""
    has_labels: bool = True
    label_is_next_character: bool = False
    text_hashes: Array | None = None
    """Once the texts are tokenized, a hash of each."""
    text_bytes: Array | None = None
    """Once they are tokenized, the rows of `text.byte_rows`, if there are any."""

    @property
    def labels_are_padded(self) -> bool:
        return self.label_lengths is not None

    def select(self, rows: Array) -> "Samples":
        """Return some of the samples, each still with its place in the file."""

        def selected(values: Any) -> Any:
            return values[rows] if np.ndim(values) else values

        if self.places is None:
            counted = self.first_row + np.arange(len(self.y))
            return replace(self, places=counted, place_unit="sample").select(rows)
        return replace(
            self,
            x=selected(self.x),
            y=selected(self.y),
            client=selected(self.client),
            split=selected(self.split),
            group=selected(self.group),
            places=selected(self.places),
            label_lengths=selected(self.label_lengths),
            text_hashes=selected(self.text_hashes),
            text_bytes=selected(self.text_bytes),
        )

    def with_notes(self, notes: Iterable[str]) -> "Samples":
        return replace(self, notes=[*self.notes, *notes])

    def about(self, row: int, problem: str) -> str:
        """Return a message that says where the sample is, and then its problem."""
        place = f"sample {self.first_row + row}" if self.places is None else f"{self.place_unit} {self.places[row]}"
        return f"{self.origin}, {place}: {problem}"

    def error(self, row: int, problem: str) -> BadInput:
        return BadInput(self.about(row, problem))


@dataclass(frozen=True)
class Source:
    """A data set that has been found but not yet read. It tells the cache whether reading is needed at all."""

    read: Callable[[], Iterable[Samples]]
    files: Sequence[Path] = ()
    """A change in any of these makes the cached copy stale."""
    notes: Sequence[str] = ()
    scale: float = 1.0
    """It multiplies the inputs when they are used, so that images can be stored as bytes."""
    classes: list[int] | None = None
    """Set if the labels are class numbers already, of which some may not occur."""
    may_hold_windows: bool = True
    """False spares the search for sliding windows."""
    is_sparse: bool = False
    """Whether the inputs come as `SparseRows`."""
    is_opaque: bool = False
    """Whether only the samples themselves tell if the data has changed, so that every launch must read them."""
