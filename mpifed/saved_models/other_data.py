"""Preparing data that a saved model's run did not have, in the way that the run prepared its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation
from mpifed.data.leaks.recutting import refuse_other_cut
from mpifed.data.recipe import Learned
from mpifed.data.splits import TEST
from mpifed.data.tables.fitting import fit_columns_like
from mpifed.errors import BadInput, MissingColumns
from mpifed.experiment.schema import Experiment
from mpifed.formats.sheet import column_key
from mpifed.quiet import silenced
from mpifed.ragged import Groups
from mpifed.saved_models.stored_run import DATA, load_corpus, stored_config
from mpifed.saved_models.unused_samples import unused_samples
from mpifed.storage.checkpoint import Checkpoint


def is_the_runs_data(experiment: Experiment, checkpoint: Checkpoint) -> bool:
    """Return whether the experiment names the very data that the run had, wherever that lies now."""
    config = stored_config(checkpoint)
    digest = checkpoint.decoded("fingerprints")[DATA]
    if digest is None:
        return bool(experiment.data.model_dump() == config["data"])
    run_as_stored = experiment.run.model_copy(update={"dtype": config["run"]["dtype"]})
    try:
        with silenced():
            corpus = load_corpus(experiment.model_copy(update={"run": run_as_stored}))
    except BadInput:  # other data need not be fit to train on
        return False
    if corpus.digest != digest:
        return False
    # Under `model.init`, the checkpoint has the names of that model's data.
    return bool(experiment.model.init) or _has_the_runs_names(corpus, checkpoint)


def _has_the_runs_names(corpus: Corpus, checkpoint: Checkpoint) -> bool:
    """A digest is of numbers alone, which data with other columns, classes or words may share."""
    encoding = checkpoint.decoded("encoding")
    columns = corpus.encoding.get("inputs", [])
    stored_columns = encoding.get("inputs", columns)
    return (
        checkpoint.decoded("labels") == corpus.classes
        and list(map(column_key, stored_columns)) == list(map(column_key, columns))
        and set(encoding.get("vocabulary", ())) <= set(corpus.encoding.get("vocabulary", ()))
    )


def encode_like_the_run(experiment: Experiment, checkpoint: Checkpoint) -> Corpus:
    """Return the experiment's data with the run's task, columns, labels and vocabulary."""
    samples = checkpoint.decoded("samples")
    encoding = checkpoint.decoded("encoding")
    labels = checkpoint.decoded("labels")
    if experiment.data.is_generated and not labels:
        return load_corpus(experiment)

    task = samples.get("task")
    if labels and not task:  # early checkpoints do not record the task
        task = "classification"
    settings = dict(experiment)
    settings["partition"] = {}  # These samples are not dealt, so they need no column to deal by.
    settings["data"] = experiment.data.numbered_like(encoding)
    settings["model"] = experiment.model.model_copy(update={"task": task or experiment.model.task})
    if "inputs" in encoding:
        settings["data"] = experiment.data.with_inputs(encoding["inputs"])

    classes_by_position = samples.get("outputs") if task in ("tokens", "segmentation") else None
    learned = Learned(labels or experiment.data.given_classes or classes_by_position, encoding.get("vocabulary"))
    return fit_columns_like(_load_without_unneeded_columns(settings, learned), encoding)


def _load_without_unneeded_columns(settings: dict[str, Any], learned: Learned) -> Corpus:
    """Another table need not have the run's columns of clients and of splits."""
    data = settings["data"].for_scoring()
    try:
        return load_corpus(Experiment(**settings | {"data": data}), learned)
    except MissingColumns as missing:
        reduced = data.without_columns(missing.names)
        if reduced == data:
            raise
        return _load_without_unneeded_columns(settings | {"data": reduced}, learned)


def federation_to_score(corpus: Corpus, checkpoint: Checkpoint) -> Federation:
    """Return a federation with the run's scaling, whose common sets are the samples that the run has not trained on.

    A federation needs a client with training samples. So one holds those same samples, and never trains.
    """
    _refuse_other_shapes(corpus, checkpoint)
    if TEST not in corpus.split:
        refuse_other_cut(corpus.encoding, checkpoint.decoded("encoding"), "The model")
    validation, test = unused_samples(corpus, checkpoint)
    rows = np.concatenate([test, validation])
    no_samples = Groups(rows[:0], np.zeros(1, np.int64))
    return Federation(
        corpus=replace(corpus, scale=float(checkpoint.attributes["input_scale"])),
        names=np.array([b"0"]),
        train=Groups(rows, np.array([len(rows)])),
        validation=no_samples,
        test=no_samples,
        unseen=no_samples,
        common_validation=validation,
        common_test=test,
        shares=np.ones(1),
        normalize=checkpoint.decoded("config")["data"]["normalize"],
        standardization=(checkpoint.arrays["input_mean"], checkpoint.arrays["input_deviation"]),
    )


def _refuse_other_shapes(corpus: Corpus, checkpoint: Checkpoint) -> None:
    for name, stored_shape in checkpoint.decoded("samples").get("shapes", {}).items():
        shape = corpus.shapes.get(name)
        if shape != stored_shape:
            raise BadInput(
                f"The run's {name} have shape {_describe_shape(stored_shape)}, and this data's "
                f"{_describe_shape(shape)}. Give data like the run's."
            )


def _describe_shape(shape: list[Any] | None) -> str:
    return "none" if shape is None else str(tuple(shape)).replace("None", "any")
