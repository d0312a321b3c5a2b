"""Checking a source's samples, and writing them as the flat files that ranks map into memory."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpifed.data.complaints import Complaints
from mpifed.data.conversion.checks import checked
from mpifed.data.conversion.client_ids import owners_and_names
from mpifed.data.conversion.inputs import InputWriter
from mpifed.data.conversion.labelling import targets_of
from mpifed.data.conversion.sparse_inputs import SparseWriter
from mpifed.data.corpus import Windows, open_inputs
from mpifed.data.labels.joining import are_uneven_series, joined_labels, padding_of
from mpifed.data.labels.next_tokens import LabelAlignment, without_masked_labels
from mpifed.data.leaks.identity import hash_numbers, identities
from mpifed.data.leaks.windows import NO_WINDOWS, find_windows
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import LEFT_OUT, TRAIN
from mpifed.data.tables.groups import joined_groups
from mpifed.errors import BadInput
from mpifed.ragged import Array


def convert(source: Source, recipe: Recipe, folder: Path) -> None:
    """Fill `folder` with the fields of a `Corpus`: a file for each array, and facts.json for the rest."""
    spill_file = folder / "spill"
    with spill_file.open("w+b") as spill:
        inputs = (SparseWriter if source.is_sparse else InputWriter)(spill, recipe.dtype)
        portions, labels = _read(source, recipe, inputs)
        filled = [samples for samples in portions if len(samples.y)]
        encoding = dict(filled[0].encoding)
        complaints = Complaints.across(filled)

        split = np.concatenate([np.broadcast_to(samples.split, len(samples.y)) for samples in filled]).astype(np.int8)
        targets = targets_of(labels, split, source, encoding, recipe, complaints)
        targets_are_padded = are_uneven_series(filled, recipe.task)
        if targets_are_padded:
            targets.y.reshape(labels.shape)[padding_of(filled, labels.shape[1])] = np.nan
        owner, names = owners_and_names(portions, split, complaints)

        # Stored runs know their data by this digest, so what it covers, and in which order, never changes.
        digest = hashlib.sha256()
        if redrawn := sorted({part for samples in filled for part in samples.redrawn}):
            encoding["redrawn"] = redrawn
            digest.update(b"redrawn")  # A run that has trained on a single draw had other data.
        for name, values in {"y": targets.y, "split": split, "owner": owner, "names": names}.items():
            np.save(folder / name, values)
            digest.update(values.tobytes())
        value_range = inputs.write(folder / "x.npy", digest)
    spill_file.unlink()

    if (group := joined_groups(filled)) is not None:
        np.save(folder / "group", group)

    x = open_inputs(folder)
    windows = _windows(filled, x, split, owner) if source.may_hold_windows else NO_WINDOWS
    np.save(folder / "window_places", windows.places)
    np.save(folder / "identity", identities(_input_hashes(filled, x, inputs), targets))

    notes = [*source.notes, *(note for samples in portions for note in samples.notes)]
    if inputs.is_padded and "tokens" not in encoding:
        notes.append("The rows differ in length, and are padded with 0.")
    warnings = [warning for samples in portions for warning in samples.warnings]
    facts = {
        "task": targets.task,
        "outputs": targets.outputs,
        "classes": targets.classes,
        "target_shape": labels.shape[1:],
        "targets_are_padded": targets_are_padded,
        "fields": inputs.fields(),
        "is_padded": inputs.is_padded,
        "encoding": encoding,
        "scale": source.scale,
        "all_integers": value_range.all_integers,
        "extreme_rows": value_range.extreme_rows,
        "window_reach": windows.reach,
        "digest": digest.hexdigest(),
        "notes": list(dict.fromkeys(notes)),
        "warnings": warnings + complaints.warnings,
    }
    (folder / "facts.json").write_text(json.dumps(facts))


def _read(source: Source, recipe: Recipe, inputs: InputWriter) -> tuple[list[Samples], Array]:
    """Hand all inputs to the writer. Return the portions without them, and all labels as one array."""
    portions = []
    alignment = LabelAlignment()
    for samples in map(checked, source.read()):
        has_given_tokens = recipe.task == "tokens" and not samples.encoding.get("predicts_next")
        if has_given_tokens:
            if recipe.is_for_transformers:
                samples = without_masked_labels(samples)
            alignment.add(samples)
        if len(samples.y):
            inputs.add(samples)
        portions.append(replace(samples, x=np.zeros(0)))

    filled = [samples for samples in portions if len(samples.y)]
    # Samples for a model that has been trained already may all be held out.
    if not any(recipe.learned or np.any(samples.split == TRAIN) for samples in filled):
        origin = portions[0].origin if portions else "The data"
        raise BadInput(f"{origin} has no training samples. Add some.")
    labels = joined_labels(filled, recipe.task)
    return portions, alignment.as_targets(labels, filled[0].origin, recipe.is_for_transformers)


def _input_hashes(portions: Sequence[Samples], x: Array, inputs: InputWriter) -> Array:
    """A text is known by its own characters, since its tokens depend on the vocabulary and on `max_length`."""
    of_texts = _joined_if_all_have([samples.text_hashes for samples in portions])
    return hash_numbers(x, inputs.fields(), portions[0].encoding) if of_texts is None else of_texts


def _windows(portions: Sequence[Samples], x: Array, split: Array, owner: Array) -> Windows:
    """Find windows among the samples that a hold-out draws from, and those without a label that lie between them."""
    rows = np.flatnonzero(np.isin(split, (TRAIN, LEFT_OUT)))
    text_bytes = _joined_if_all_have([samples.text_bytes for samples in portions])
    if text_bytes is not None:
        windows = find_windows(text_bytes, rows, owner)
        if windows.reach:
            return windows
    return find_windows(x, rows, owner)


def _joined_if_all_have(pieces: Sequence[Array | None]) -> Array | None:
    present = [piece for piece in pieces if piece is not None]
    return np.concatenate(present) if len(present) == len(pieces) else None
