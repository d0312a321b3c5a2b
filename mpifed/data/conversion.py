"""Checking a source's samples, and writing them as the flat files that ranks map into memory."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpifed.data.labels import as_text, encode_labels, number_clients
from mpifed.data.lots import TEST, TRAIN, Lot, Source
from mpifed.errors import BadInput, blamed_on
from mpifed.ragged import Array

NOBODY = -1
_VALUES_AT_ONCE = 2**22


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
    """The label of each class number. None for regression."""
    scale: float
    whole: bool
    """Whether the inputs could be tokens."""
    digest: str
    notes: list[str]


def open_corpus(folder: Path) -> Corpus:
    with blamed_on(f"The cached data in {folder} is damaged", "Delete that folder."):
        facts = json.loads((folder / "facts.json").read_text())
        # Copy-on-write pages are shared like read-only ones, and torch accepts them without a warning.
        arrays = {file.stem: np.asarray(np.load(file, mmap_mode="c")) for file in folder.glob("*.npy")}
        return Corpus(**(facts | arrays))


def convert(source: Source, folder: Path, task: str | None, dtype: str, classes: list[Any] | None) -> str:
    """Fill `folder`, and return a digest of the samples. `classes` overrides those that occur."""
    with (folder / "spill").open("w+b") as spill:
        lots, kinds = _spill_inputs(source, dtype, spill)
        filled = [lot for lot in lots if len(lot.y)]
        arrays, found = _labels_and_owners(lots, filled, task)
        if classes is not None and found is not None:
            arrays["y"], found = np.array(found)[arrays["y"]], classes
        if found is not None and len(found) < 2:
            raise filled[0].error(0, f"every label is {found[0]!r}. Give at least two classes.")
        digest = hashlib.sha256()
        for name, values in arrays.items():
            np.save(folder / name, values)
            digest.update(values.tobytes())
        kind = np.dtype(dtype) if np.result_type(*kinds).kind == "f" else np.result_type(*kinds)
        whole = _merge_inputs(spill, folder / "x.npy", (len(arrays["y"]), *filled[0].x.shape[1:]), kind, digest)
    (folder / "spill").unlink()
    notes = list(dict.fromkeys(lot.note for lot in lots if lot.note))
    facts = {"classes": found, "scale": source.scale, "whole": whole, "digest": digest.hexdigest(), "notes": notes}
    (folder / "facts.json").write_text(json.dumps(facts))
    return digest.hexdigest()


def _spill_inputs(source: Source, dtype: str, spill: IO[bytes]) -> tuple[list[Lot], set[np.dtype[Any]]]:
    """Set the inputs aside until their common type is known. The lots come back without them."""
    lots, kinds, first = [], set(), None
    for lot in source.read():
        lot = _checked(lot)
        if len(lot.y):
            first = first or dataclasses.replace(lot, x=lot.x[:0].copy())
            for name, ours, theirs in (("inputs", lot.x, first.x), ("labels", lot.y, first.y)):
                if ours.shape[1:] != theirs.shape[1:]:
                    raise lot.error(
                        0, f"the {name} have shape {ours.shape[1:]}, but {theirs.shape[1:]} in {first.origin}. Use one."
                    )
        for piece in _finite_pieces(lot, dtype):
            np.save(spill, piece)
            kinds.add(piece.dtype)
        lots.append(dataclasses.replace(lot, x=lot.x[:0].copy()))
    if not any(len(lot.y) and np.any(lot.part == TRAIN) for lot in lots):
        raise BadInput(f"{lots[0].origin if lots else 'The data'} has no training samples. Add some.")
    return lots, kinds


def _checked(lot: Lot) -> Lot:
    x, y, client = lot.x, lot.y, lot.client
    if not x.ndim or not y.ndim or len(x) != len(y):
        raise BadInput(f"{lot.origin} has inputs of shape {x.shape} and labels of {y.shape}. Give one label a sample.")
    if client is not None and client.shape not in ((), (len(y),)):
        raise BadInput(f"{lot.origin} has {len(y)} samples, but client ids of shape {client.shape}. Give one each.")
    if len(y) and (x.dtype.kind not in "biuf" or not x.size):
        raise BadInput(f"{lot.origin} has inputs that are not all numbers. Fill any gaps, and encode text as tokens.")
    for name, values in (("labels", y), ("client ids", client)):
        if values is not None and len(y) and (values.dtype.kind not in "biufUS" or not values.size):
            raise BadInput(f"{lot.origin} has {name} that are neither numbers nor text. Fill any gaps.")
    if client is not None and client.dtype.kind == "f" and np.isnan(client).any():
        raise lot.error(int(np.isnan(client).argmax()), "the client id is NaN. Give each sample a client.")
    return dataclasses.replace(lot, x=x[:, None] if x.ndim == 1 else x)


def _finite_pieces(lot: Lot, dtype: str) -> Iterator[Array]:
    rows = max(_VALUES_AT_ONCE * len(lot.x) // max(lot.x.size, 1), 1)
    for first in range(0, len(lot.x), rows):
        piece = lot.x[first : first + rows]
        if piece.dtype.kind == "f":
            with np.errstate(over="ignore"):
                piece = piece.astype(dtype)
            for row, *place in np.argwhere(~np.isfinite(piece))[:1].tolist():
                value = lot.x[(first + row, *place)]
                raise lot.error(first + row, f"input {place} is {value}, not a finite {dtype}. Fix or remove it.")
        elif piece.dtype.kind == "u" and piece.itemsize > 1:
            piece = piece.astype(np.int64)  # torch lacks most operations on the wider unsigned types
        yield piece


def _labels_and_owners(
    lots: list[Lot], filled: list[Lot], task: str | None
) -> tuple[dict[str, Array], list[Any] | None]:
    sizes = np.array([len(lot.y) for lot in filled])

    def error(row: int, problem: str) -> BadInput:
        place = int(np.searchsorted(np.cumsum(sizes), row, side="right"))
        return filled[place].error(row - int(sizes[:place].sum()), problem)

    y, classes = encode_labels(_joined([lot.y for lot in filled]), task, error)
    part = np.concatenate([np.broadcast_to(lot.part, len(lot.y)) for lot in filled]).astype(np.int8)
    owner, names = np.full(len(y), NOBODY), np.zeros(0, "S1")
    owned = np.repeat([lot.client is not None for lot in filled], sizes)
    if owned.any():
        if not owned[part != TEST].all():
            raise error(int((~owned).argmax()), "the test samples have client ids, but this one has none. Add them.")
        # A lot with one id for all its samples names a client even when it is empty.
        ids = [np.atleast_1d(lot.client) for lot in lots if lot.client is not None]
        uses = [np.ones(len(lot.y), int) if lot.client.ndim else [len(lot.y)] for lot in lots if lot.client is not None]
        names, numbers = number_clients(_joined(ids))
        owner[owned] = np.repeat(numbers, np.concatenate(uses))
    return {"y": y, "part": part, "owner": owner, "names": names}, classes


def _joined(pieces: list[Array]) -> Array:
    if any(piece.dtype.kind in "US" for piece in pieces):
        pieces = [as_text(piece) for piece in pieces]
    return np.concatenate(pieces)


def _merge_inputs(spill: IO[bytes], file: Path, shape: tuple[int, ...], kind: np.dtype[Any], digest: Any) -> bool:
    whole, rows = True, 0
    spill.seek(0)
    with file.open("wb") as merged:
        np.lib.format.write_array_header_2_0(merged, {"descr": kind.str, "fortran_order": False, "shape": shape})
        while rows < shape[0]:
            piece = np.ascontiguousarray(np.load(spill), kind)
            whole = whole and (kind.kind != "f" or bool((piece % 1 == 0).all()))
            merged.write(piece.data)
            digest.update(piece.data)
            rows += len(piece)
    return whole
