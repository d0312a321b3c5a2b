"""Writing the inputs as one array. Several inputs of a sample lie side by side in its row."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mpifed.data.arrays import fields_of, padded_to
from mpifed.data.samples import Samples
from mpifed.errors import BadInput
from mpifed.ragged import Array

_VALUES_AT_ONCE = 2**22


class ValueRange(NamedTuple):
    """What is noted of the inputs while they are written, so that no run has to read them all for it."""

    all_integers: bool
    extreme_rows: list[int]


class InputWriter:
    """Sets the inputs aside in the file `spill` until their common type and shape are known."""

    def __init__(self, spill: IO[bytes], float_type: str) -> None:
        self.is_padded = False
        self._spill = spill
        self._float_type = float_type
        self._rows = 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._dtypes: dict[str, np.dtype[Any]] = {}
        self._first_origin = ""
        self._may_pad = False

    @property
    def _row_size(self) -> int:
        return sum(map(math.prod, self._shapes.values()))

    def add(self, samples: Samples) -> None:
        fields = fields_of(samples.x)
        self._widen_shapes(samples, fields)
        step = max(_VALUES_AT_ONCE // self._row_size, 1)
        for first in range(0, len(samples.x), step):
            for name in self._shapes:
                piece = self._storable(fields[name][first : first + step], samples, first)
                np.save(self._spill, piece)
                self._dtypes[name] = np.result_type(self._dtypes.get(name, piece.dtype), piece.dtype)
        self._rows += len(samples.x)

    def fields(self) -> list[tuple[str, tuple[int, ...], str]]:
        """Return each input's name, shape and NumPy kind, or nothing if a sample is a single array."""
        return [(name, shape, self._dtypes[name].kind) for name, shape in self._shapes.items() if name]

    def write(self, file: Path, digest: Any) -> ValueRange:
        """Write all inputs as an npy file, and add their bytes to the digest."""
        dtype = np.result_type(*self._dtypes.values())
        if dtype.kind == "f":
            dtype = np.dtype(self._float_type)
        shape = self._shapes.get("") or (self._row_size,)

        all_integers = True
        minima = []
        maxima = []
        with file.open("wb") as stream:
            header = {"descr": dtype.str, "fortran_order": False, "shape": (self._rows, *shape)}
            np.lib.format.write_array_header_2_0(stream, header)
            for first, piece in self._pieces(dtype):
                if all_integers and dtype.kind == "f":
                    all_integers = bool((np.floor(piece) == piece).all())
                minima.append(_value_and_row(piece, int(piece.argmin()), first))
                maxima.append(_value_and_row(piece, int(piece.argmax()), first))
                stream.write(piece.data)
                digest.update(piece.data)
        _, lowest_row = min(minima)
        _, highest_row = max(maxima)
        return ValueRange(all_integers, [lowest_row, highest_row])

    def _widen_shapes(self, samples: Samples, fields: Mapping[str, Array]) -> None:
        """Grow each input's shape to hold these samples too. Only a sequence's length or an image's channels may."""
        shapes = {name: values.shape[1:] for name, values in fields.items()}
        self._may_pad |= samples.may_pad
        self.is_padded |= samples.is_padded
        if not self._shapes:
            self._shapes = shapes
            self._first_origin = samples.origin
        if shapes.keys() != self._shapes.keys():
            raise samples.error(0, f"the inputs are not those of {self._first_origin}. Give all samples the same.")
        for name, shape in shapes.items():
            known = self._shapes[name]
            is_sequence = samples.may_pad and len(shape) in (1, 2)
            first_fixed_axis = 1 if is_sequence or samples.may_be_grey else 0
            if shape[first_fixed_axis:] != known[first_fixed_axis:] or len(shape) != len(known):
                raise samples.error(0, f"the inputs have shape {shape}, but {known} in {self._first_origin}. Use one.")
            self.is_padded |= is_sequence and shape != known
            self._shapes[name] = max(shape, known)

    def _storable(self, values: Array, samples: Samples, first: int) -> Array:
        """Return the values of the rows from `first` on in a type that torch takes. Refuse any that is not finite."""
        if values.dtype.kind == "u" and values.itemsize > 1:
            return values.astype(np.int64)  # torch lacks most operations on the wider unsigned types.
        if values.dtype.kind != "f":
            return values
        with np.errstate(over="ignore"):
            floats = values.astype(self._float_type)
        is_wrong = np.isinf(floats) if samples.may_have_gaps else ~np.isfinite(floats)
        if is_wrong.any():
            row, *place = np.argwhere(is_wrong)[0].tolist()
            problem = f"input {place} is {values[row, *place]}, not a finite {self._float_type}. Fix or remove it."
            raise samples.error(first + row, problem)
        return floats

    def _pieces(self, dtype: np.dtype[Any]) -> Iterator[tuple[int, Array]]:
        """Read the spill back as matrices of the final type and width. Yield each with the number of its first row."""
        self._spill.seek(0)
        first = 0
        while first < self._rows:
            inputs = [self._next_input(name, dtype) for name in self._shapes]
            rows = np.concatenate(inputs, axis=1) if len(inputs) > 1 else inputs[0]
            yield first, np.ascontiguousarray(rows, dtype)
            first += len(rows)

    def _next_input(self, name: str, dtype: np.dtype[Any]) -> Array:
        values = np.load(self._spill)
        shape = self._shapes[name]
        if name and values.dtype.kind in "iu" and (values.astype(dtype).astype(values.dtype) != values).any():
            raise BadInput(f"The input {name} has whole numbers too large for {dtype}. Set run.dtype = float64.")
        if self._may_pad and len(shape) in (1, 2):
            values = padded_to(values, shape[0], 0)
        in_colour = np.broadcast_to(values, (len(values), *shape))  # A grey image repeats its one channel.
        return in_colour.reshape(len(values), -1)


def _value_and_row(piece: Array, flat_place: int, first_row: int) -> tuple[float, int]:
    return float(piece.flat[flat_place]), first_row + flat_place // piece.shape[1]
