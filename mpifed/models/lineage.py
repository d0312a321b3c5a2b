"""What `model.init` was trained on. The run's data is arranged as that was, and tests on nothing that it has seen."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.data.alignment import with_classes_of, with_columns_of
from mpifed.data.corpus import Corpus
from mpifed.data.federation import TRAINED, Federation, federate
from mpifed.data.identity import is_beyond_chance, paired_off, same_inputs
from mpifed.data.text import holds_out
from mpifed.errors import BadInput, reading_file
from mpifed.experiment.schema import Experiment
from mpifed.models.starting_weights import starting_file
from mpifed.ragged import Array
from mpifed.storage.checkpoint import read_checkpoint

_STRAY_COPIES = 0.02
"""Unrelated data sets may share a few samples, such as a blank image or a stock phrase."""


@dataclass(frozen=True)
class Lineage:
    classes: list[Any] | None = None
    encoding: Mapping[str, Any] = field(default_factory=dict)
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)
    trained: Array | None = None
    """The identities of its training samples. An export has none, since they would tell who took part."""
    targets: list[str] | str | None = None
    """A table's columns of labels."""


def federation_for(experiment: Experiment, corpus: Corpus, vocabulary: list[str] | None = None) -> Federation:
    """`vocabulary` is that of the run's own checkpoint, if it has one."""
    if not experiment.model.init:
        return federate(experiment, corpus, vocabulary)
    lineage = _lineage_of(starting_file(experiment.model.init))
    _check_alike(experiment, corpus, lineage)
    federation = federate(experiment, corpus, vocabulary or lineage.encoding.get("vocabulary"))
    if lineage.trained is None:
        _check_split(experiment, federation, lineage)
    else:
        federation = replace(federation, trained_before=_trained_only_before(federation, lineage.trained))
        _check_held_out(federation, lineage.trained, lineage.fingerprints["the data"] == corpus.digest)
    corpus = with_columns_of(federation.corpus, lineage.encoding)
    are_listed = isinstance(getattr(experiment.data, "classes", None), list)
    return replace(federation, corpus=with_classes_of(corpus, lineage.classes, are_listed))


def _lineage_of(file: Path) -> Lineage:
    """A state dict has one only if `mpifed export` wrote it, in the file beside it."""
    if h5py.is_hdf5(file):
        checkpoint = read_checkpoint(file, "Name a run's folder, or its checkpoint.h5.")
        classes, encoding, fingerprints, config = (
            json.loads(checkpoint.attributes[name]) for name in ("labels", "encoding", "fingerprints", "config")
        )
        return Lineage(classes, encoding, fingerprints, checkpoint.arrays.get(TRAINED), config["data"].get("label"))
    if not (beside := file.with_name(f"{file.stem}.inputs.json")).is_file():
        return Lineage()
    with reading_file(beside, f"Cannot read {beside}", "Export the model again."):
        inputs = json.loads(beside.read_bytes())
        return Lineage(inputs["labels"], inputs, inputs.get("fingerprints", {}))


def _check_alike(experiment: Experiment, corpus: Corpus, lineage: Lineage) -> None:
    ours, theirs = corpus.encoding, lineage.encoding
    if "vocabulary" in theirs and ours.get("tokenizer") not in (None, theirs["tokenizer"]):
        raise BadInput(f'model.init reads {theirs["tokenizer"]}. Set data.tokenizer = "{theirs["tokenizer"]}".')
    targets, before = getattr(experiment.data, "label", None), lineage.targets
    if isinstance(targets, list) and isinstance(before, list) and targets != before and set(targets) == set(before):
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
    digest = None if experiment.data.is_generated else federation.corpus.digest
    is_same_data = lineage.fingerprints.get("the data", "") == digest
    if is_same_data and holds_out(experiment) and lineage.fingerprints["the data's split"] != federation.split_digest():
        raise BadInput(
            "model.init was trained on this data with other samples held out. Give both runs the same [partition], "
            "with partition.seed set to that run's seed, or one test split of the data's own."
        )
