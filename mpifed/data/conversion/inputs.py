"""Writing the inputs as one array. Several inputs of a sample lie side by side in its row."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpifed.data.samples import Samples, fields_of, padded_to
from mpifed.errors import BadInput
from mpifed.ragged import Array

_VALUES_AT_ONCE = 2**22


class InputWriter:
    """Sets the inputs aside until their common type and shape are known."""

    def __init__(self, spill: IO[bytes], dtype: str) -> None:
        self._spill, self._dtype, self._rows = spill, dtype, 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._kinds: dict[str, np.dtype[Any]] = {}
        self._first_origin, self._pads, self.is_padded = "", False, False

    def add(self, samples: Samples) -> None:
        fields = fields_of(samples.x)
        self._widen(samples, fields)
        rows = max(_VALUES_AT_ONCE // sum(math.prod(shape) for shape in self._shapes.values()), 1)
        for first in range(0, len(samples.x), rows):
            for name in self._shapes:
                np.save(self._spill, piece := self._finite(samples, fields[name], first, rows))
                self._kinds[name] = np.result_type(self._kinds.get(name, piece.dtype), piece.dtype)
        self._rows += len(samples.x)

    def fields(self) -> list[tuple[str, tuple[int, ...], str]]:
        """Each one's name, shape and NumPy kind. Empty if a sample is a single array."""
        return [(name, shape, self._kinds[name].kind) for name, shape in self._shapes.items() if name]

    def write(self, file: Path, digest: Any) -> dict[str, Any]:
        """Returns the facts about the values that `Corpus` has."""
        kind = np.result_type(*self._kinds.values())
        kind = np.dtype(self._dtype) if kind.kind == "f" else kind
        shape = self._shapes.get("") or (sum(map(math.prod, self._shapes.values())),)
        all_integers, done, lows, highs = True, 0, list[tuple[float, int]](), list[tuple[float, int]]()
        with file.open("wb") as merged:
            header = {"descr": kind.str, "fortran_order": False, "shape": (self._rows, *shape)}
            np.lib.format.write_array_header_2_0(merged, header)
            for piece in self._pieces(kind):
                all_integers = all_integers and (kind.kind != "f" or bool((piece % 1 == 0).all()))
                for found, place in ((lows, int(piece.argmin())), (highs, int(piece.argmax()))):
                    found.append((float(piece.flat[place]), done + place // piece.shape[1]))
                done += len(piece)
                merged.write(piece.data)
                digest.update(piece.data)
        return {"all_integers": all_integers, "extreme_rows": [min(lows)[1], max(highs)[1]]}

    def _pieces(self, kind: np.dtype[Any]) -> Iterator[Array]:
        self._spill.seek(0)
        done = 0
        while done < self._rows:
            parts = []
            for name, shape in self._shapes.items():
                part = np.load(self._spill)
                if name and part.dtype.kind in "iu" and (part.astype(kind).astype(part.dtype) != part).any():
                    raise BadInput(f"The input {name} has whole numbers too large for {kind}. Set run.dtype = float64.")
                # Where it does not pad, grey becomes colour.
                whole = padded_to(part, shape[0], 0) if self._pads and len(shape) in (1, 2) else part
                parts.append(np.broadcast_to(whole, (len(part), *shape)).reshape(len(part), -1))
            done += len(part)
            yield np.ascontiguousarray(np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0], kind)

    def _widen(self, samples: Samples, fields: dict[str, Array]) -> None:
        shapes = {name: values.shape[1:] for name, values in fields.items()}
        self._pads, self.is_padded = self._pads or samples.may_pad, self.is_padded or samples.is_padded
        if not self._shapes:
            self._shapes, self._first_origin = shapes, samples.origin
        if shapes.keys() != self._shapes.keys():
            raise samples.error(0, f"the inputs are not those of {self._first_origin}. Give all samples the same.")
        for name, ours in shapes.items():
            theirs, pads = self._shapes[name], samples.may_pad and len(ours) in (1, 2)
            start = samples.may_be_grey or pads
            if ours[start:] != theirs[start:] or len(ours) != len(theirs):
                raise samples.error(0, f"the inputs have shape {ours}, but {theirs} in {self._first_origin}. Use one.")
            self.is_padded |= pads and ours != theirs
            self._shapes[name] = max(ours, theirs)

    def _finite(self, samples: Samples, values: Array, first: int, rows: int) -> Array:
        piece: Array = values[first : first + rows]
        if piece.dtype.kind == "u" and piece.itemsize > 1:
            return piece.astype(np.int64)  # torch lacks most operations on the wider unsigned types
        if piece.dtype.kind != "f":
            return piece
        with np.errstate(over="ignore"):
            piece = piece.astype(self._dtype)
        if (wrong := np.isinf(piece) if samples.may_have_gaps else ~np.isfinite(piece)).any():
            row, *place = np.argwhere(wrong)[0].tolist()
            value = values[(first + row, *place)]
            raise samples.error(first + row, f"input {place} is {value}, not a finite {self._dtype}. Fix or remove it.")
        return piece
