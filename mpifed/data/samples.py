"""Samples as a reader hands them over, some at a time, so that no data set has to fit in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array

UNLABELLED = -100
SUFFIXES = {TRAIN: "", VALIDATION: "_validation", TEST: "_test"}
_ARRAY_NAMES = tuple(name + suffix for suffix in SUFFIXES.values() for name in ("x", "y", "client"))


@dataclass(frozen=True)
class Samples:
    origin: str
    """The file, and the place in it, for messages."""
    x: Array
    """With named fields if a sample has several inputs. Those of a tuple are named by their places."""
    y: Array
    client: Array | None = None
    part: int | Array = TRAIN
    lines: Array | None = None
    first_row: int = 0
    word: str = "line"
    """What `lines` count."""
    notes: Sequence[str] = ()
    """What the user should be told about how the file was read."""
    warnings: Sequence[str] = ()
    may_be_grey: bool = False
    """Whether these are decoded images, so that one channel can stand for three."""
    may_pad: bool = False
    """Whether other samples' rows may be longer."""
    is_padded: bool = False
    labels_are_padded: bool = False
    label_lengths: Array | None = None
    """If the labels are padded, each row's length before that."""
    may_have_gaps: bool = False
    usual_tokenizer: str = ""
    """Set if `x` is text."""
    has_labels: bool = True
    label_goes_on: bool = False
    """Whether the label is the text's next character."""
    encoding: Mapping[str, Any] = field(default_factory=dict)
    """How the inputs were made: the same for all samples."""

    def only(self, chosen: Array) -> "Samples":
        def cut(values: Any) -> Any:
            return values[chosen] if np.ndim(values) else values

        lines, word = (
            (self.first_row + np.arange(len(self.y)), "sample") if self.lines is None else (self.lines, self.word)
        )
        arrays = {"x": self.x, "y": self.y, "client": self.client, "part": self.part, "lines": lines}
        arrays["label_lengths"] = self.label_lengths
        return replace(self, word=word, **{name: cut(values) for name, values in arrays.items()})

    def about(self, row: int, problem: str) -> str:
        place = f"sample {self.first_row + row}" if self.lines is None else f"{self.word} {self.lines[row]}"
        return f"{self.origin}, {place}: {problem}"

    def error(self, row: int, problem: str) -> BadInput:
        return BadInput(self.about(row, problem))


@dataclass(frozen=True)
class Source:
    read: Callable[[], Iterable[Samples]]
    files: Sequence[Path] = field(default_factory=list)
    """A change in any of these makes the cached copy stale."""
    notes: Sequence[str] = ()
    scale: float = 1.0
    """Multiplies the inputs when they are used, so that images can be stored as bytes."""
    classes: list[int] | None = None
    """Set if the labels are class numbers already, of which some may not occur."""


def as_array(values: Any, origin: str) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16
            values = values.float()
    try:
        array = np.asarray(values)
        return np.asarray(array.tolist()) if array.dtype == object else array
    except (TypeError, RuntimeError):  # a list of tensors that NumPy cannot take as they are
        return as_array([as_array(row, origin) for row in values], origin)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else None for row in values]
        odd = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        place = "" if odd is None else f", sample {odd}"
        raise BadInput(f"{origin}{place}: the rows differ in length. Pad them to one shape.") from None


def as_fields(fields: Mapping[str, Array]) -> Array:
    joined = np.empty(len(next(iter(fields.values()))), [(name, x.dtype, x.shape[1:]) for name, x in fields.items()])
    for name, values in fields.items():
        joined[name] = values
    return joined


def fields_of(x: Array) -> dict[str, Array]:
    """A plain array is one field without a name."""
    return {name: x[name] for name in x.dtype.names} if x.dtype.names else {"": x}


def padded_to(rows: Array, length: int, filler: int) -> Array:
    widths = [(0, 0), (0, length - rows.shape[1]), *[(0, 0)] * (rows.ndim - 2)]
    return np.pad(rows, widths, constant_values=filler) if length > rows.shape[1] else rows


def padded_rows(rows: Sequence[Any], filler: int) -> Array:
    """At least one place long."""
    arrays = [np.asarray(row) for row in rows if len(row)] or [np.zeros(1, np.int64)]
    kind = np.result_type(*{row.dtype for row in arrays}, np.min_scalar_type(filler))
    joined = np.full((len(rows), max(map(len, arrays)), *arrays[0].shape[1:]), filler, kind)
    for target, row in zip(joined, rows, strict=True):
        target[: len(row)] = row if len(row) else filler
    return joined


def as_rows(values: Any, origin: str, filler: int) -> tuple[Array, bool]:
    """And whether they differed in length. Sequences of numbers or of vectors are padded, and images are not."""
    try:
        return as_array(values, origin), False
    except BadInput:
        rows = [as_array(row, origin) for row in values]
        is_sequence = all(row.ndim in (1, 2) and row.dtype.kind in "biuf" for row in rows)
        if not is_sequence or len({row.shape[1:] for row in rows if len(row)}) > 1:
            raise
    return padded_rows(rows, filler), True


def given_samples(origin: str, x: Any, y: Any, part: int) -> Samples:
    """From a user's own objects. `x` is one input of all samples, or a mapping of several."""
    labels, labels_differ = as_rows(y, f"{origin}'s labels", UNLABELLED)
    given = x if isinstance(x, Mapping) else {"": x}
    if not given or not all(isinstance(name, str) for name in given):
        raise BadInput(f"{origin} needs inputs that are named by words. Give it some.")
    found = {name: as_rows(values, f"{origin} {name}".strip(), 0) for name, values in given.items()}
    if len({values.shape[:1] for values, _ in found.values()}) > 1 or not all(
        values.ndim for values, _ in found.values()
    ):
        raise BadInput(f"{origin}: each of the inputs {abridged(found)} needs one row a sample. Give them as many.")
    inputs = as_fields({name: values for name, (values, _) in found.items()}) if given is x else found[""][0]
    is_padded = any(differ for _, differ in found.values())
    return Samples(
        origin,
        inputs,
        labels,
        part=part,
        is_padded=is_padded,
        labels_are_padded=labels_differ,
        label_lengths=np.array([len(row) for row in y]) if labels_differ else None,
    )


def samples_of_arrays(arrays: Mapping[str, Any], origin: str) -> Iterable[Samples]:
    """The samples in a mapping with the names of an npz file."""
    strays = [name for name in arrays if name not in _ARRAY_NAMES]
    notes = [f"{origin} also holds {abridged(strays)}, left out as none of {abridged(_ARRAY_NAMES)}."] if strays else []
    for part, suffix in SUFFIXES.items():
        names = [name + suffix for name in ("x", "y", "client")]
        if part != TRAIN and not any(name in arrays for name in names):
            continue
        if missing := [name for name in names[:2] if name not in arrays]:
            raise BadInput(f"{origin} lacks {abridged(missing)}. Add it; found {abridged(arrays) or 'nothing'}.")
        x, y = arrays[names[0]], arrays[names[1]]
        if isinstance(x, tuple) and len(x) != len(y):  # otherwise it holds the rows of one input
            x = {str(place): values for place, values in enumerate(x)}
        client = as_array(arrays[names[2]], f"{origin}, {names[2]}") if names[2] in arrays else None
        yield replace(given_samples(f"{origin}, {names[0]}", x, y, part), client=client, notes=notes)
