"""Checking a source's samples, and writing them as the flat files that ranks map into memory."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpifed.data.client_ids import number_clients, warn_of_slips
from mpifed.data.corpus import NOBODY
from mpifed.data.labels import UNLABELLED, encode_labels
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN
from mpifed.data.words import Complaints, as_text
from mpifed.errors import BadInput
from mpifed.ragged import Array

_VALUES_AT_ONCE = 2**22


def convert(source: Source, folder: Path, task: str | None, dtype: str) -> str:
    """Fill `folder`, and return a digest of the samples."""
    with (folder / "spill").open("w+b") as spill:
        portions, kinds = _spill_inputs(source, dtype, spill)
        filled = [samples for samples in portions if len(samples.y)]
        complaints = Complaints(partial(_about, filled))
        y, part, classes = _labels_and_parts(filled, task, source.classes, complaints)
        owner, names = _owners(portions, part, complaints)
        digest = hashlib.sha256()
        for name, values in {"y": y, "part": part, "owner": owner, "names": names}.items():
            np.save(folder / name, values)
            digest.update(values.tobytes())
        kind = np.dtype(dtype) if np.result_type(*kinds).kind == "f" else np.result_type(*kinds)
        shape = (len(y), *max(samples.x.shape[1:] for samples in filled))
        all_integers = _merge_inputs(spill, folder / "x.npy", shape, kind, digest)
    (folder / "spill").unlink()
    notes = [*source.notes, *(note for samples in portions for note in samples.notes)]
    warnings = [*(warning for samples in portions for warning in samples.warnings), *complaints.warnings]
    facts = {"classes": classes, "scale": source.scale, "all_integers": all_integers, "digest": digest.hexdigest()}
    (folder / "facts.json").write_text(json.dumps(facts | {"notes": list(dict.fromkeys(notes)), "warnings": warnings}))
    return digest.hexdigest()


def _spill_inputs(source: Source, dtype: str, spill: IO[bytes]) -> tuple[list[Samples], set[np.dtype[Any]]]:
    """Set the inputs aside until their common type is known. The samples come back without them."""
    portions, kinds, first = [], set(), None
    for samples in map(_checked, source.read()):
        portions.append(dataclasses.replace(samples, x=samples.x[:0].copy()))
        if len(samples.y):
            _check_shapes(samples, first := first or portions[-1])
        for piece in _finite_pieces(samples, dtype):
            np.save(spill, piece)
            kinds.add(piece.dtype)
    if not any(len(samples.y) and np.any(samples.part == TRAIN) for samples in portions):
        raise BadInput(f"{portions[0].origin if portions else 'The data'} has no training samples. Add some.")
    return portions, kinds


def _check_shapes(samples: Samples, first: Samples) -> None:
    for name, ours, theirs, start in (
        ("inputs", samples.x.shape, first.x.shape, 1 + samples.may_be_grey),
        ("labels", samples.y.shape, first.y.shape, 1),
    ):
        if ours[start:] != theirs[start:]:
            raise samples.error(0, f"the {name} have shape {ours[1:]}, but {theirs[1:]} in {first.origin}. Use one.")


def _checked(samples: Samples) -> Samples:
    x, y, client = samples.x, samples.y, samples.client
    if not x.ndim or not y.ndim or len(x) != len(y):
        raise BadInput(
            f"{samples.origin} has inputs of shape {x.shape} and labels of {y.shape}. Give one label a sample."
        )
    if client is not None and client.shape not in ((), (len(y),)):
        raise BadInput(f"{samples.origin} has {len(y)} samples, but client ids of shape {client.shape}. Give one each.")
    if len(y) and (x.dtype.kind not in "biuf" or not x.size):
        raise BadInput(
            f"{samples.origin} has inputs that are not all numbers. Fill any gaps, and encode text as tokens."
        )
    for name, values in (("labels", y), ("client ids", client)):
        if values is not None and len(y) and (values.dtype.kind not in "biufUS" or not values.size):
            raise BadInput(f"{samples.origin} has {name} that are neither numbers nor text. Fill any gaps.")
    if client is not None and client.dtype.kind == "f" and np.isnan(client).any():
        raise samples.error(int(np.isnan(client).argmax()), "the client id is NaN. Give each sample a client.")
    return dataclasses.replace(samples, x=x[:, None] if x.ndim == 1 else x)


def _finite_pieces(samples: Samples, dtype: str) -> Iterator[Array]:
    rows = max(_VALUES_AT_ONCE * len(samples.x) // max(samples.x.size, 1), 1)
    for first in range(0, len(samples.x), rows):
        piece = samples.x[first : first + rows]
        if piece.dtype.kind == "f":
            with np.errstate(over="ignore"):
                piece = piece.astype(dtype)
            if not np.isfinite(piece).all():
                row, *place = np.argwhere(~np.isfinite(piece))[0].tolist()
                value = samples.x[(first + row, *place)]
                raise samples.error(first + row, f"input {place} is {value}, not a finite {dtype}. Fix or remove it.")
        elif piece.dtype.kind == "u" and piece.itemsize > 1:
            piece = piece.astype(np.int64)  # torch lacks most operations on the wider unsigned types
        yield piece


def _about(filled: list[Samples], row: int, problem: str) -> str:
    """`row` counts through all of them."""
    for samples in filled:
        if row < len(samples.y):
            break
        row -= len(samples.y)
    return samples.about(row, problem)


def _labels_and_parts(
    filled: list[Samples], task: str | None, all_classes: list[int] | None, complaints: Complaints
) -> tuple[Array, Array, list[Any] | None]:
    part = np.concatenate([np.broadcast_to(samples.part, len(samples.y)) for samples in filled]).astype(np.int8)
    y = _joined([samples.y for samples in filled])
    if all_classes and task != "regression":
        return y, part, all_classes
    y, classes = encode_labels(y, part == TRAIN, task, complaints)
    if classes is not None:
        part[y == UNLABELLED] = LEFT_OUT
        if not (part == TRAIN).any():
            raise complaints.error(0, "no training sample has a label. Label some.")
        if len(classes) < 2:
            raise complaints.error(0, f"every label is {classes[0]!r}. Give at least two classes.")
    return y, part, classes


def _owners(portions: list[Samples], part: Array, complaints: Complaints) -> tuple[Array, Array]:
    owner = np.full(len(part), NOBODY)
    owned = np.repeat([samples.client is not None for samples in portions], [len(samples.y) for samples in portions])
    if not owned.any():
        return owner, np.zeros(0, "S1")
    if (lacking := ~owned & (part != TEST) & (part != LEFT_OUT)).any():
        raise complaints.error(
            int(lacking.argmax()), "the test samples have client ids, but this one has none. Add them."
        )
    # One id for all of a portion's samples names a client even when it has none.
    ids = [(samples.client, len(samples.y)) for samples in portions if samples.client is not None]
    names, numbers = number_clients(written := _joined([np.atleast_1d(client) for client, _ in ids]))
    uses = [np.ones(count, int) if client.ndim else [count] for client, count in ids]
    owner[owned] = np.repeat(numbers, np.concatenate(uses))
    if written.dtype.kind == "U":
        warn_of_slips(names, owner, complaints)
    return owner, names


def _joined(pieces: list[Array]) -> Array:
    if any(piece.dtype.kind in "US" for piece in pieces):
        pieces = [as_text(piece) for piece in pieces]
    return np.concatenate(pieces)


def _merge_inputs(spill: IO[bytes], file: Path, shape: tuple[int, ...], kind: np.dtype[Any], digest: Any) -> bool:
    all_integers, rows = True, 0
    spill.seek(0)
    with file.open("wb") as merged:
        np.lib.format.write_array_header_2_0(merged, {"descr": kind.str, "fortran_order": False, "shape": shape})
        while rows < shape[0]:
            piece = np.load(spill)
            piece = np.ascontiguousarray(np.broadcast_to(piece, (len(piece), *shape[1:])), kind)  # grey becomes colour
            all_integers = all_integers and (kind.kind != "f" or bool((piece % 1 == 0).all()))
            merged.write(piece.data)
            digest.update(piece.data)
            rows += len(piece)
    return all_integers
