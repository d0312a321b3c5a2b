"""Finding the samples of other data that a saved model's run has not used, so that no score is of training samples."""

import logging
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.federation import TRAINED, VALIDATED, federate
from mpifed.data.leaks.identity import copies_among
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.quiet import silenced
from mpifed.ragged import Array
from mpifed.saved_models.stored_run import DATA, load_corpus, stored_config
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def unused_samples(corpus: Corpus, checkpoint: Checkpoint) -> tuple[Array, Array]:
    """Return the rows to score as validation samples, and those to score as test samples."""
    validation, test = _held_out_rows(corpus)
    count = len(validation) + len(test)
    if not count:
        raise BadInput("No sample of this data has a label. Give labelled ones.")
    used = _identities_used(checkpoint)
    if used is None:
        log.warning(f"The data of {checkpoint.path} is gone or has changed, so its training samples cannot be told.")
        return validation, test

    validation = validation[~copies_among(corpus.identity[validation], used[TRAINED])]
    test = test[~copies_among(corpus.identity[test], used[TRAINED])]
    trained_on = count - len(validation) - len(test)
    if trained_on == count:
        raise BadInput("The run has trained on every one of these samples. Name other data in data.path.")
    if trained_on:
        log.warning(f"The run has trained on {trained_on:,} of these {count:,} samples. They are left out.")

    # The run may have chosen its model by its validation samples, so they cannot test it.
    was_validated = copies_among(corpus.identity[test], used[VALIDATED])
    if was_validated.any():
        log.warning(f"{was_validated.sum():,} are the run's validation samples, and are scored as such.")
    return np.concatenate([validation, test[was_validated]]), test[~was_validated]


def _held_out_rows(corpus: Corpus) -> tuple[Array, Array]:
    """Return the validation rows and the test rows. In data without a test split, the training split is that."""
    train = np.flatnonzero(corpus.split == TRAIN)
    validation = np.flatnonzero(corpus.split == VALIDATION)
    test = np.flatnonzero(corpus.split == TEST)
    if not len(train):
        return validation, test
    if len(test):
        log.info("Only the test and validation samples are scored.")
        return validation, test
    log.info("All samples are scored.")
    return validation, train


def _identities_used(checkpoint: Checkpoint) -> Mapping[str, Array] | None:
    """Return the identities of the run's training and validation samples, or None if they cannot be found."""
    if TRAINED in checkpoint.arrays:
        return checkpoint.arrays
    # The checkpoints of version 1.0.0 hold none, so their data is split again as that version split it.
    config = stored_config(checkpoint)
    config["partition"]["hold_out"] = "random"
    with suppress(BadInput), silenced():
        experiment = Experiment(**config)
        corpus = load_corpus(experiment)
        if checkpoint.decoded("fingerprints")[DATA] in (corpus.digest, None):
            return federate(experiment, corpus).used_samples()
    return None
