"""Checking a source's samples, and writing them as the flat files that ranks map into memory."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from mpifed.data.conversion.client_ids import number_clients
from mpifed.data.conversion.inputs import InputWriter
from mpifed.data.corpus import NOBODY
from mpifed.data.labels.classes import UNLABELLED, refuse_amounts
from mpifed.data.labels.joining import are_uneven_series, joined, joined_labels, padding_of
from mpifed.data.labels.next_tokens import Echoes, without_masked_labels
from mpifed.data.labels.targets import Targets, encode_targets
from mpifed.data.leaks.identity import identities, of_numbers
from mpifed.data.leaks.windows import NO_WINDOWS, Windows, find_windows
from mpifed.data.recipe import Learned, Recipe
from mpifed.data.samples import Samples, Source, fields_of
from mpifed.data.spelling import Complaints
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN
from mpifed.data.text.spellings import TextSamples, spelling_of
from mpifed.errors import BadInput
from mpifed.experiment.data import Images
from mpifed.ragged import Array


def convert(source: Source, folder: Path, recipe: Recipe) -> str:
    """Fill `folder`, and return a digest of the samples. With `learned` they are only scored, so none need train."""
    learned = recipe.learned
    with (folder / "spill").open("w+b") as spill:
        inputs, portions, echoes = InputWriter(spill, recipe.dtype), [], Echoes()
        is_for_transformers = recipe.is_for_transformers
        for samples in map(_checked, source.read()):
            if recipe.task == "tokens" and not samples.encoding.get("predicts_next"):
                if is_for_transformers:
                    samples = dataclasses.replace(samples, y=without_masked_labels(samples))
                echoes.add(samples)
            portions.append(dataclasses.replace(samples, x=samples.x[:0].copy()))
            if len(samples.y):
                inputs.add(samples)
        filled = [samples for samples in portions if len(samples.y)]
        if not any(learned or np.any(samples.part == TRAIN) for samples in filled):
            raise BadInput(f"{portions[0].origin if portions else 'The data'} has no training samples. Add some.")
        complaints = Complaints(partial(_about, filled))
        labels = echoes.as_targets(joined_labels(filled, recipe.task), filled[0].origin, is_for_transformers)
        targets, part = _targets_and_parts(filled, labels, recipe, source.classes, learned, complaints)
        if targets_are_padded := are_uneven_series(filled, recipe.task):
            targets.y.reshape(labels.shape)[padding_of(filled, labels.shape[1])] = np.nan
        owner, names = _owners(portions, part, complaints)
        digest = hashlib.sha256()
        for name, values in {"y": targets.y, "split": part, "owner": owner, "names": names}.items():
            np.save(folder / name, values)
            digest.update(values.tobytes())
        of_values = inputs.write(folder / "x.npy", digest)
    (folder / "spill").unlink()
    x = np.load(folder / "x.npy", mmap_mode="r")
    windows = _windows([spelling_of(filled), x], part, owner, recipe)
    np.save(folder / "window_places", windows.places)
    np.save(folder / "identity", identities(_contents(filled, x, inputs), targets))
    notes = [*source.notes, *(note for samples in portions for note in samples.notes)]
    notes += ["The rows differ in length, and are padded with 0."] * (
        inputs.is_padded and "tokens" not in filled[0].encoding
    )
    facts = {
        "task": targets.task,
        "outputs": targets.outputs,
        "classes": targets.classes,
        "target_shape": labels.shape[1:],
        "targets_are_padded": targets_are_padded,
        "window_reach": windows.reach,
        "fields": inputs.fields(),
        "is_padded": inputs.is_padded,
        "encoding": dict(filled[0].encoding),
        "scale": source.scale,
        **of_values,
        "digest": digest.hexdigest(),
        "notes": list(dict.fromkeys(notes)),
        "warnings": [*(warning for samples in portions for warning in samples.warnings), *complaints.warnings],
    }
    (folder / "facts.json").write_text(json.dumps(facts))
    return digest.hexdigest()


def _contents(filled: list[Samples], x: Array, inputs: InputWriter) -> Array:
    """A text is known by its own characters, since its tokens depend on the vocabulary and on `max_length`."""
    texts = [samples.contents for samples in filled if isinstance(samples, TextSamples)]
    return np.concatenate(texts) if len(texts) == len(filled) else of_numbers(x, inputs.fields(), filled[0].encoding)


def _windows(forms: list[Array | None], part: Array, owner: Array, recipe: Recipe) -> Windows:
    """Among the samples that a hold-out draws from, and those without a label between them."""
    if recipe.data.is_generated or isinstance(recipe.data, Images):
        return NO_WINDOWS
    rows = np.flatnonzero(np.isin(part, (TRAIN, LEFT_OUT)))
    found = (find_windows(x, rows, owner) for x in forms if x is not None)
    return next((windows for windows in found if windows.reach), NO_WINDOWS)


def _checked(samples: Samples) -> Samples:
    x, y, client = samples.x, samples.y, samples.client
    if not x.ndim or not y.ndim or len(x) != len(y):
        raise BadInput(
            f"{samples.origin} has inputs of shape {x.shape} and labels of {y.shape}. Give one label a sample."
        )
    if client is not None and client.shape not in ((), (len(y),)):
        raise BadInput(f"{samples.origin} has {len(y)} samples, but client ids of shape {client.shape}. Give one each.")
    if len(y) and any(field.dtype.kind not in "biuf" or not field.size for field in fields_of(x).values()):
        raise BadInput(
            f"{samples.origin} has inputs that are not all numbers. Fill any gaps, or for text set data.tokenizer."
        )
    for name, values in (("labels", y), ("client ids", client)):
        if values is not None and len(y) and (values.dtype.kind not in "biufUS" or not values.size):
            raise BadInput(f"{samples.origin} has {name} that are neither numbers nor text. Fill any gaps.")
    if client is not None and client.dtype.kind == "f" and np.isnan(client).any():
        raise samples.error(int(np.isnan(client).argmax()), "the client id is NaN. Give each sample a client.")
    return dataclasses.replace(samples, x=x[:, None] if x.ndim == 1 and not x.dtype.names else x)


def _about(filled: list[Samples], row: int, problem: str) -> str:
    """`row` counts through all of them."""
    for samples in filled:
        if row < len(samples.y):
            break
        row -= len(samples.y)
    return samples.about(row, problem)


def _targets_and_parts(
    filled: list[Samples],
    y: Array,
    recipe: Recipe,
    all_classes: list[int] | None,
    learned: Learned | None,
    complaints: Complaints,
) -> tuple[Targets, Array]:
    part = np.concatenate([np.broadcast_to(samples.part, len(samples.y)) for samples in filled]).astype(np.int8)
    task, encoding = recipe.task, filled[0].encoding
    fixed = getattr(recipe.data, "classes", None) or (encoding["tokens"] if encoding.get("predicts_next") else None)
    if learned:
        fixed = learned.classes
        complaints = Complaints(partial(_of_the_run, complaints.about))
    elif all_classes and task in (None, "classification"):
        return Targets(y, "classification", len(all_classes), all_classes), part
    targets = encode_targets(y, part == TRAIN, task, fixed, complaints)
    if targets.classes and not (recipe.is_task_named or fixed or learned):
        refuse_amounts(targets.classes, targets.y, complaints)
    if targets.task != "regression":
        part[(targets.y.reshape(len(y), -1) == UNLABELLED).all(axis=1)] = LEFT_OUT
        if not (learned or (part == TRAIN).any()):
            raise complaints.error(0, "no training sample has a label. Label some.")
    if targets.classes is not None and len(targets.classes) < 2:
        raise complaints.error(0, f"every label is {targets.classes[0]!r}. Give at least two classes.")
    return targets, part


def _of_the_run(about: Callable[[int, str], str], row: int, problem: str) -> str:
    return about(row, problem.replace("data.classes. Add it, or fix", "the run's classes. Remove or fix"))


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
    names, numbers = number_clients(joined([np.atleast_1d(client) for client, _ in ids]))
    uses = [np.ones(count, int) if client.ndim else [count] for client, count in ids]
    owner[owned] = np.repeat(numbers, np.concatenate(uses))
    return owner, names
