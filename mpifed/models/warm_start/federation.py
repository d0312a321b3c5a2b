"""What `model.init` was trained on. The run's data is arranged as that was, and tests on nothing that it has seen."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.data import cache
from mpifed.data.alignment import with_classes_of, with_columns_of
from mpifed.data.corpus import Corpus, open_corpus
from mpifed.data.federation import TRAINED, Federation, federate
from mpifed.data.leaks.identity import is_beyond_chance, paired_off, same_inputs
from mpifed.data.recipe import Learned, Recipe
from mpifed.errors import BadInput, abridged, reading_file
from mpifed.experiment.schema import Experiment
from mpifed.formats.sheet import column_key
from mpifed.models.warm_start.weights import starting_file
from mpifed.ragged import Array
from mpifed.storage.checkpoint import Checkpoint, read_checkpoint

_STRAY_COPIES = 0.02
"""Unrelated data sets may share a few samples, such as a blank image or a stock phrase."""


@dataclass(frozen=True)
class Lineage:
    classes: list[Any] | None = None
    encoding: Mapping[str, Any] = field(default_factory=dict)
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)
    trained: Array | None = None
    """The identities of its training samples. An export has none, since they would tell who took part."""
    digests: Mapping[str, str] | None = None
    """As `Federation.sample_digests` gives them."""
    targets: list[str] | str | None = None
    """A table's columns of labels."""
    scale: float | None = None
    standardization: tuple[Array, Array] | None = None


def federation_for(experiment: Experiment, corpus: Corpus, own: Checkpoint | None = None) -> Federation:
    """A run that has its `own` checkpoint keeps the vocabulary and the scaling that are in it."""
    kept = _of_checkpoint(own) if own else Lineage()
    if not experiment.model.init:
        return federate(experiment, corpus, kept.encoding.get("vocabulary"))
    lineage = _lineage_of(starting_file(experiment.model.init))
    _check_alike(experiment, corpus, lineage)
    encoded_like = kept if own else lineage
    vocabulary = encoded_like.encoding.get("vocabulary")
    corpus = _knowing(vocabulary, experiment, _in_order(lineage.encoding.get("inputs"), experiment, corpus))
    federation = federate(experiment, corpus, vocabulary)
    if lineage.trained is None:
        _check_split(experiment, federation, lineage)
    else:
        federation = replace(federation, trained_before=_trained_only_before(federation, lineage.trained))
        is_same_data = (lineage.digests or {}).get("all") == federation.sample_digests()["all"]
        _check_held_out(federation, lineage.trained, is_same_data)
    corpus = with_columns_of(federation.corpus, lineage.encoding)
    are_listed = isinstance(experiment.data.given_classes, list)
    federation = replace(federation, corpus=with_classes_of(corpus, lineage.classes, are_listed))
    return _scaled_like(encoded_like, federation)


def _lineage_of(file: Path) -> Lineage:
    """A state dict has one only if `mpifed export` wrote it, in the file beside it."""
    if h5py.is_hdf5(file):
        return _of_checkpoint(read_checkpoint(file, "Name a run's folder, or its checkpoint.h5."))
    if not (beside := file.with_name(f"{file.stem}.inputs.json")).is_file():
        return Lineage()
    with reading_file(beside, f"Cannot read {beside}", "Export the model again."):
        inputs = json.loads(beside.read_bytes())
        return Lineage(
            classes=inputs["labels"],
            encoding=inputs,
            fingerprints=inputs.get("fingerprints", {}),
            digests=inputs.get("digests"),
            scale=inputs["input_scale"],
            standardization=(np.array(inputs["input_mean"]), np.array(inputs["input_deviation"])),
        )


def _of_checkpoint(checkpoint: Checkpoint) -> Lineage:
    def stored(name: str) -> Any:
        return json.loads(checkpoint.attributes[name])

    return Lineage(
        classes=stored("labels"),
        encoding=stored("encoding"),
        fingerprints=stored("fingerprints"),
        trained=checkpoint.arrays.get(TRAINED),
        digests=stored("samples").get("digests"),
        targets=stored("config")["data"].get("label"),
        scale=float(checkpoint.attributes["input_scale"]),
        standardization=(checkpoint.arrays["input_mean"], checkpoint.arrays["input_deviation"]),
    )


def _in_order(inputs: list[str] | None, experiment: Experiment, corpus: Corpus) -> Corpus:
    """Read again if the table has the model's columns in another order."""
    if inputs is None or "inputs" not in corpus.encoding:
        return corpus
    names = corpus.encoding["inputs"]
    ours = list(map(column_key, names))
    theirs = list(map(column_key, inputs))
    if set(ours) != set(theirs):
        raise BadInput(
            f"model.init takes the columns {abridged(inputs)}, and this data has {abridged(names)}. "
            "Name them alike, or choose them with data.features."
        )
    if ours == theirs:
        return corpus
    recipe = replace(Recipe.of(experiment), data=experiment.data.with_inputs(inputs))
    return open_corpus(cache.prepare(recipe))


def _knowing(vocabulary: list[str] | None, experiment: Experiment, corpus: Corpus) -> Corpus:
    """Read again if the model knows words that this data's training split lacks, and so has made unknown."""
    if not vocabulary or set(vocabulary) <= set(corpus.encoding.get("vocabulary", vocabulary)):
        return corpus
    classes = len(vocabulary) if corpus.encoding["predicts_next"] else corpus.classes
    entry = cache.prepare(Recipe.of(experiment, Learned(classes or experiment.data.given_classes, vocabulary)))
    return replace(open_corpus(entry), digest=corpus.digest)


def _scaled_like(lineage: Lineage, federation: Federation) -> Federation:
    """Weights are right only for inputs that are standardized as their own were."""
    if lineage.standardization is None or lineage.scale != federation.corpus.scale:
        return federation
    mean, deviation = lineage.standardization
    was_standardized = bool(mean.any() or (deviation != 1).any())
    if was_standardized != (federation.normalize != "none"):
        raise BadInput(
            f"model.init was trained on inputs that were {'' if was_standardized else 'not '}standardized. "
            "Set data.normalize as it was there."
        )
    shape = federation.input_shape
    fits = mean.ndim == len(shape) and all(side in (1, own) for side, own in zip(mean.shape, shape, strict=True))
    return replace(federation, given_standardization=lineage.standardization) if fits else federation


def _check_alike(experiment: Experiment, corpus: Corpus, lineage: Lineage) -> None:
    ours, theirs = corpus.encoding, lineage.encoding
    if "vocabulary" in theirs and ours.get("tokenizer") not in (None, theirs["tokenizer"]):
        raise BadInput(f'model.init reads {theirs["tokenizer"]}. Set data.tokenizer = "{theirs["tokenizer"]}".')
    targets, before = experiment.data.label_columns, lineage.targets
    if isinstance(before, list) and targets != before and set(targets) == set(before):
        raise BadInput(f"model.init predicts its targets in another order. Set data.label to {before}.")


def _trained_only_before(federation: Federation, trained: Array) -> Array:
    return np.asarray(trained[~paired_off(trained, federation.corpus.identity[federation.train.rows])])


def _check_held_out(federation: Federation, trained: Array, is_same_data: bool) -> None:
    """A held-out sample may equal one that trains in both runs. Then the data repeats itself, and that is no leak."""
    rows = np.r_[federation.test.rows, federation.common_test, federation.validation_rows, federation.unseen.rows]
    held_out = federation.corpus.identity[rows]
    seen = int(same_inputs(held_out, federation.trained_before).sum())
    is_clear = seen > _STRAY_COPIES * len(rows) and is_beyond_chance(seen, len(rows), trained)
    if is_clear or (seen and is_same_data):
        raise BadInput(
            f"model.init was trained on {seen:,} of the {len(rows):,} samples that this run holds out. Give both runs "
            "the same [partition], with partition.seed set to that run's seed, or one test split of the data's own."
        )


def _check_split(experiment: Experiment, federation: Federation, lineage: Lineage) -> None:
    ours: Mapping[str, str | None]
    theirs: Mapping[str, str | None]
    if lineage.digests:
        ours, theirs, data, split = federation.sample_digests(), lineage.digests, "all", "trained"
    else:  # of version 1.0.0
        data, split = "the data", "the data's split"
        digest = None if experiment.data.is_generated else federation.corpus.digest
        ours, theirs = {data: digest, split: federation.split_digest()}, lineage.fingerprints
    if experiment.partition.holds_out and theirs.get(data, "") == ours[data] and theirs[split] != ours[split]:
        raise BadInput(
            "model.init was trained on this data with other samples held out. Give both runs the same [partition], "
            "with partition.seed set to that run's seed, or one test split of the data's own."
        )
