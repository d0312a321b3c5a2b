"""Holding samples and clients out of training, so that nothing of them is trained on."""

import logging

import numpy as np

from mpifed import ragged
from mpifed.data.corpus import Corpus
from mpifed.data.leaks.windows import overlapping
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput
from mpifed.experiment.data import Natural, Partition
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, shuffles

log = logging.getLogger(__name__)
_LARGE_SHARE = 0.25


def hold_out(train: Groups, part: Array, corpus: Corpus, partition: Partition, seed: int) -> None:
    """It marks the test and validation samples in `part`, and those that must then be left out."""
    sizes, has_windows = train.sizes, bool(corpus.windows.reach)
    if partition.hold_out == "random" or (partition.hold_out == "auto" and not has_windows):
        _mark(train, shuffles(derive(seed, Purpose.HOLD_OUT, np.arange(len(sizes))), sizes), part, partition)
        if has_windows:
            log.warning('The samples are sliding windows, so those held out at "random" overlap those that train.')
        return
    _mark(train, _places_from_the_end(sizes), part, partition)
    if partition.hold_out == "auto" and _takes_whole_classes(train.rows, part, corpus):
        log.info("The samples come class by class, so the end of each class is held out.")
        part[train.rows] = TRAIN
        _mark(train, _places_from_the_ends_of_classes(train, corpus), part, partition)
    if has_windows:
        _leave_out_overlaps(train.rows, part, corpus)


def unseen_clients(sizes: Array, corpus: Corpus, partition: Partition, seed: int) -> Array:
    members, fraction = np.flatnonzero(sizes), partition.unseen_fraction
    if not 0 < (count := int(fraction * len(members) + 0.5)) < len(members):
        cure = "Lower it" if count else "Raise it"
        raise BadInput(f"partition.unseen_fraction = {fraction} takes {count} of {len(members)} clients. {cure}.")
    if corpus.windows.reach and partition.hold_out != "random" and not isinstance(partition, Natural):
        raise BadInput(
            f"The samples are overlapping windows, and partition.kind = {partition.kind} deals them to seen and unseen "
            "clients alike. Give the data clients of its own, or remove partition.unseen_fraction."
        )
    return members[np.argsort(derive(seed, Purpose.UNSEEN, members))[:count]]


def _places_from_the_end(sizes: Array) -> Array:
    return np.asarray(np.repeat(sizes - 1, sizes) - ragged.positions(sizes))


def _places_from_the_ends_of_classes(train: Groups, corpus: Corpus) -> Array:
    """Ordered by how near the end of its class each sample is, a client's first places are an even mix."""
    client = ragged.owners(train.sizes)
    group = client * corpus.outputs + corpus.y[train.rows]
    counts = np.unique(group, return_counts=True)[1]
    nearness = np.empty(len(group))
    nearness[np.argsort(group, kind="stable")] = (_places_from_the_end(counts) + 0.5) / np.repeat(counts, counts)
    places = np.empty(len(group), np.int64)
    places[np.lexsort((nearness, client))] = ragged.positions(train.sizes)
    return places


def _takes_whole_classes(rows: Array, part: Array, corpus: Corpus) -> bool:
    """As when each person records one activity after another, so that the last one would hardly be trained on."""
    if corpus.classes is None:
        return False
    is_held = part[rows] != TRAIN
    held, every = (np.bincount(corpus.y[some], minlength=corpus.outputs) for some in (rows[is_held], rows))
    is_taken = held > every * (1 + is_held.mean()) / 2
    return bool(held[is_taken].sum() >= _LARGE_SHARE * held.sum())


def _mark(train: Groups, place: Array, part: Array, partition: Partition) -> None:
    """Test samples are taken first, so that asking for validation samples does not change them."""
    sizes = train.sizes
    taken = np.zeros_like(sizes)
    for name, wanted in (("test_fraction", TEST), ("validation_fraction", VALIDATION)):
        if fraction := getattr(partition, name):
            until = np.minimum(taken + np.floor(fraction * sizes + 0.5), np.maximum(sizes - 1, 0)).astype(int)
            if (until == taken).all():
                raise BadInput(f"partition.{name} = {fraction} holds out no sample of any client. Raise it.")
            part[train.rows[(place >= np.repeat(taken, sizes)) & (place < np.repeat(until, sizes))]] = wanted
            taken = until


def _leave_out_overlaps(rows: Array, part: Array, corpus: Corpus) -> None:
    """Validation samples choose the model, so they must not overlap test samples either."""
    train, validation, test = (rows[part[rows] == wanted] for wanted in (TRAIN, VALIDATION, TEST))
    part[overlapping(corpus.windows, validation, test)] = LEFT_OUT
    part[overlapping(corpus.windows, train, np.r_[test, validation[part[validation] == VALIDATION]])] = LEFT_OUT
    if (part[train] == LEFT_OUT).all():
        raise BadInput(
            "The samples are sliding windows, and every one for training overlaps one that is held out. "
            "Lower partition.test_fraction, or give each client a longer series."
        )
    if len(validation) and (part[validation] == LEFT_OUT).all():
        raise BadInput(
            "The samples are sliding windows, and every one for validation overlaps a test sample. "
            "Raise partition.validation_fraction."
        )
    log.info(
        "The samples are sliding windows, so each client's last are held out. "
        f"{(part[rows] == LEFT_OUT).sum():,} that overlap those are left out."
    )
