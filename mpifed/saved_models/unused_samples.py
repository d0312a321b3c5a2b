"""Of other data that a saved model is scored on, the samples that its run has not used."""

import contextlib
import json
import logging
from contextlib import nullcontext

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.federation import TRAINED, VALIDATED, federate
from mpifed.data.leaks.identity import copies_among
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.ragged import Array
from mpifed.rounds.shared_data import shared_corpus
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def unused_samples(corpus: Corpus, checkpoint: Checkpoint) -> tuple[Array, Array]:
    """The rows to score as validation and as test samples."""
    train, validation, test = (np.flatnonzero(corpus.split == split) for split in (TRAIN, VALIDATION, TEST))
    if len(train):
        log.info("Only the test and validation samples are scored." if len(test) else "All samples are scored.")
    test = test if len(test) else train
    if not (count := len(validation) + len(test)):
        raise BadInput("No sample of this data has a label. Give labelled ones.")
    used = checkpoint.arrays if TRAINED in checkpoint.arrays else _from_the_runs_data(checkpoint)
    if used is None:
        log.warning(f"The data of {checkpoint.path} is gone or has changed, so its training samples cannot be told.")
        return validation, test

    validation, test = (rows[~copies_among(corpus.identity[rows], used[TRAINED])] for rows in (validation, test))
    if not (left := len(validation) + len(test)):
        raise BadInput("The run has trained on every one of these samples. Name other data in data.path.")
    if left < count:
        log.warning(f"The run has trained on {count - left:,} of these {count:,} samples. They are left out.")
    if (has_chosen := copies_among(corpus.identity[test], used[VALIDATED])).any():
        log.warning(f"{has_chosen.sum():,} are the run's validation samples, and are scored as such.")
    return np.r_[validation, test[has_chosen]], test[~has_chosen]


def _from_the_runs_data(checkpoint: Checkpoint) -> dict[str, Array] | None:
    """The checkpoints of version 1.0.0 hold no identities."""
    config = with_defaults(json.loads(checkpoint.attributes["config"]))
    config["partition"]["hold_out"] = "random"
    with contextlib.suppress(BadInput), silenced():
        corpus = shared_corpus(experiment := Experiment(**config), World(), nullcontext, {})[1]
        if json.loads(checkpoint.attributes["fingerprints"])["the data"] in (corpus.digest, None):
            return federate(experiment, corpus).used_samples()
    return None
