"""Which clients attack, and the labels that they train on."""

import numpy as np

from mpifed.data.federation import Federation
from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput
from mpifed.experiment import registry
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.uploads.attacks.base import LabelAttack


def byzantine_clients(experiment: Experiment, federation: Federation) -> Array:
    """Return a flag for each client, which says whether it attacks."""
    is_byzantine = np.zeros(len(federation.shares), bool)
    if not experiment.has(Trait.ATTACKS):
        return is_byzantine
    named = experiment.byzantine.clients
    if not named:
        is_byzantine[_drawn_attackers(experiment.byzantine.count or 0, experiment.seed, federation)] = True
    elif max(named) < len(is_byzantine):
        is_byzantine[named] = True
    else:
        raise BadInput(f"byzantine.clients has {max(named)}. Number them from 0 to {len(is_byzantine) - 1}.")
    return is_byzantine


def taught_labels(experiment: Experiment, federation: Federation) -> Array:
    """Return the labels that training sees, with the attackers' poisoned. Evaluation keeps the true ones."""
    corpus = federation.corpus
    if not experiment.has(Trait.POISONS_LABELS):
        return corpus.y
    settings = experiment.byzantine
    if corpus.task in ("regression", "multilabel"):
        raise BadInput(f"byzantine.kind = {settings.kind} needs classes, and this task has none. Use another attack.")

    attack: LabelAttack = registry.part("byzantine", settings.kind)(settings)
    attackers = np.flatnonzero(byzantine_clients(experiment, federation))
    rows = federation.train.rows_of(attackers)
    true_labels = corpus.y[rows]
    labels = corpus.y.copy()
    labels[rows] = np.where(true_labels == UNLABELLED, UNLABELLED, attack.relabel(true_labels, corpus.outputs))
    return labels


def _drawn_attackers(count: int, seed: int, federation: Federation) -> Array:
    """Draw that many of the clients that have training samples."""
    candidates = np.flatnonzero(federation.shares)
    if count > len(candidates):
        raise BadInput(f"byzantine.count is {count}, but only {len(candidates)} clients have samples. Lower it.")
    random_order = np.argsort(derive(seed, Purpose.BYZANTINE, candidates))
    return candidates[random_order[:count]]
