"""Byzantine clients. They keep the honest clock and honest buffers, and lie about their update."""

import numpy as np

from mpifed.data.federation import Federation
from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive


def byzantine_clients(experiment: Experiment, federation: Federation) -> Array:
    """A flag for each client."""
    settings, members = experiment.byzantine, np.flatnonzero(federation.shares)
    flags = np.zeros(len(federation.shares), bool)
    if settings.kind == "none":
        return flags
    if (settings.count or 0) > len(members):
        raise BadInput(f"byzantine.count is {settings.count}, but only {len(members)} clients have samples. Lower it.")
    if max(settings.clients or [0]) >= len(flags):
        raise BadInput(f"byzantine.clients has {max(settings.clients or ())}. Number them from 0 to {len(flags) - 1}.")
    drawn = members[np.argsort(derive(experiment.seed, Purpose.BYZANTINE, members))[: settings.count or 0]]
    flags[settings.clients or drawn] = True
    return flags


def taught_labels(experiment: Experiment, federation: Federation) -> Array:
    """What training sees. Evaluation keeps the true labels."""
    labels, task = federation.corpus.y, federation.corpus.task
    if experiment.byzantine.kind != "label_flip":
        return labels
    if task in ("regression", "multilabel"):
        raise BadInput("byzantine.kind = label_flip needs classes, and this task has none. Choose another attack.")
    rows, labels = federation.train.rows_of(np.flatnonzero(byzantine_clients(experiment, federation))), labels.copy()
    labels[rows] = np.where(labels[rows] == UNLABELLED, UNLABELLED, federation.corpus.outputs - 1 - labels[rows])
    return labels
