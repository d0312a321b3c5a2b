"""Holding samples and clients out of training, so that nothing of them is trained on."""

import logging
import math

import numpy as np

from mpifed import ragged
from mpifed.data.corpus import Corpus
from mpifed.data.identity import inputs_of
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION
from mpifed.data.windows import overlapping
from mpifed.errors import BadInput
from mpifed.experiment.data import Natural, Partition
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, generator, shuffles

log = logging.getLogger(__name__)
_MANY_COPIES = 0.1
_FEWEST_DISTINCT, _MOST_PROBED = 50, 256
_SPARE_BITS = 16


def hold_out(train: Groups, part: Array, corpus: Corpus, partition: Partition, seed: int) -> None:
    """It marks the test and validation samples in `part`, and those that must then be left out."""
    takes_last = partition.hold_out == "last" or (partition.hold_out == "auto" and corpus.windows.reach)
    sizes = train.sizes
    if takes_last:
        _mark(train, np.repeat(sizes - 1, sizes) - ragged.positions(sizes), part, partition)
    else:
        _mark(train, shuffles(derive(seed, Purpose.HOLD_OUT, np.arange(len(sizes))), sizes), part, partition)
    if takes_last and corpus.windows.reach:
        _leave_out_overlaps(train.rows, part, corpus)
    elif corpus.windows.reach:
        log.warning('The samples are sliding windows, so those held out at "random" overlap those that train.')
    if partition.hold_out != "random":
        _leave_out_copies(train.rows, part, corpus)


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


def _leave_out_copies(rows: Array, part: Array, corpus: Corpus) -> None:
    """As when a file has been read twice, or a rare class has been oversampled."""
    train, held = rows[part[rows] == TRAIN], rows[np.isin(part[rows], (VALIDATION, TEST))]
    is_copy = np.isin(corpus.identity[held], corpus.identity[train])
    if is_copy.mean() < _MANY_COPIES or _may_repeat_by_chance(corpus, rows):
        return
    if set(part[held[~is_copy]].tolist()) != set(part[held].tolist()):
        raise BadInput(
            "Every test or validation sample is a copy of a training sample. Remove the copies from the data, or if "
            'samples repeat by its nature, set partition.hold_out = "random".'
        )
    part[held[is_copy]] = LEFT_OUT
    log.warning(
        f"{is_copy.sum():,} of {len(held):,} held-out samples are copies of training samples, and are not scored. "
        'If samples repeat by the data\'s nature, set partition.hold_out = "random".'
    )


def _may_repeat_by_chance(corpus: Corpus, rows: Array) -> bool:
    """They do if the inputs take few values. Stock phrases do too."""
    distinct = rows[np.unique(inputs_of(corpus.identity[rows]), return_index=True)[1]]
    # Copies agree in their labels, and samples that merely look alike often do not.
    disagreements = len(np.unique(corpus.identity[rows])) - len(distinct)
    if len(distinct) < _FEWEST_DISTINCT or disagreements > _MANY_COPIES * len(distinct) or corpus.task == "tokens":
        return True
    probed = corpus.x[generator(0).permutation(distinct)[:_MOST_PROBED]]
    collisions = (probed[1:] == probed[:-1]).mean(axis=0).clip(min=1 / len(probed))
    return bool(-np.log2(collisions).sum() < 2 * math.log2(len(rows)) + _SPARE_BITS)
