"""Holding samples and clients out of training, so that nothing of them is trained on."""

import logging

import numpy as np

from mpifed import ragged
from mpifed.data.corpus import Corpus, Windows
from mpifed.data.leaks.copies import copies_at_unseen_clients, keep_copies_together
from mpifed.data.leaks.windows import overlapping
from mpifed.data.ownership import Ownership
from mpifed.data.splits import LEFT_OUT, TEST, TRAIN, UNSEEN, VALIDATION
from mpifed.errors import BadInput
from mpifed.experiment.partition import PartitionSettings
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, shuffles

log = logging.getLogger(__name__)

_LARGE_SHARE = 0.25
"""If this share of a hold-out is from classes that it takes nearly whole, the samples come class by class."""


def hold_out(ownership: Ownership, corpus: Corpus, settings: PartitionSettings, seed: int) -> None:
    """Move training samples into the other splits of `ownership`, as the settings ask."""
    split = ownership.split
    if settings.test_fraction or settings.validation_fraction:
        candidates = ownership.by_client(TRAIN)
        _hold_out_samples(candidates, split, corpus, settings, seed)
        if settings.guards_against_leaks:
            keep_copies_together(corpus, candidates.rows, split)
    if settings.unseen_fraction:
        unseen_clients = _unseen_clients(ownership.by_client(TRAIN).sizes, corpus, settings, seed)
        split[np.isin(ownership.owner, unseen_clients) & (split != LEFT_OUT)] = UNSEEN
        if settings.guards_against_leaks:
            train = ownership.by_client(TRAIN).rows
            unseen = ownership.by_client(UNSEEN).rows
            split[copies_at_unseen_clients(corpus, train, unseen)] = LEFT_OUT


def _hold_out_samples(train: Groups, split: Array, corpus: Corpus, settings: PartitionSettings, seed: int) -> None:
    """Mark each client's test and validation samples in `split`, and those that must then be left out."""
    has_windows = bool(corpus.windows.reach)
    if settings.hold_out == "random" or (settings.hold_out == "auto" and not has_windows):
        keys = derive(seed, Purpose.HOLD_OUT, np.arange(len(train.sizes)))
        _take_in_turn(train, shuffles(keys, train.sizes), split, settings)
        if has_windows:
            log.warning('The samples are sliding windows, so those held out at "random" overlap those that train.')
        return

    _take_in_turn(train, _turns_from_the_end(train.sizes), split, settings)
    if settings.hold_out == "auto" and _takes_whole_classes(train.rows, split, corpus):
        log.info("The samples come class by class, so the end of each class is held out.")
        split[train.rows] = TRAIN
        _take_in_turn(train, _turns_from_the_ends_of_classes(train, corpus), split, settings)
    if has_windows:
        _leave_out_overlaps(train.rows, split, corpus.windows)


def _take_in_turn(train: Groups, turns: Array, split: Array, settings: PartitionSettings) -> None:
    """Hold out the samples whose turn at their client comes first. A client keeps at least one to train on.

    Test samples are taken first, so that asking for validation samples does not change them.
    """
    sizes = train.sizes
    most = np.maximum(sizes - 1, 0)
    taken = np.zeros_like(sizes)
    for key, fraction, new_split in (
        ("test_fraction", settings.test_fraction, TEST),
        ("validation_fraction", settings.validation_fraction, VALIDATION),
    ):
        if not fraction:
            continue
        until = np.minimum(taken + np.floor(fraction * sizes + 0.5), most).astype(int)
        if (until == taken).all():
            raise BadInput(f"partition.{key} = {fraction} holds out no sample of any client. Raise it.")
        is_due = (turns >= np.repeat(taken, sizes)) & (turns < np.repeat(until, sizes))
        split[train.rows[is_due]] = new_split
        taken = until


def _turns_from_the_end(sizes: Array) -> Array:
    return np.asarray(np.repeat(sizes - 1, sizes) - ragged.positions(sizes))


def _turns_from_the_ends_of_classes(train: Groups, corpus: Corpus) -> Array:
    """Order each client's samples by how near the end of their class they are, so that the first are an even mix."""
    client = ragged.owners(train.sizes)
    group = client * corpus.outputs + corpus.y[train.rows]
    _, counts = np.unique(group, return_counts=True)
    from_the_end = np.empty(len(group))
    from_the_end[np.argsort(group, kind="stable")] = (_turns_from_the_end(counts) + 0.5) / np.repeat(counts, counts)
    turns = np.empty(len(group), np.int64)
    turns[np.lexsort((from_the_end, client))] = ragged.positions(train.sizes)
    return turns


def _takes_whole_classes(rows: Array, split: Array, corpus: Corpus) -> bool:
    """Tell whether some classes would hardly be trained on, as when each person records one activity after another."""
    if corpus.classes is None:
        return False
    is_held = split[rows] != TRAIN
    held = np.bincount(corpus.y[rows[is_held]], minlength=corpus.outputs)
    total = np.bincount(corpus.y[rows], minlength=corpus.outputs)
    is_mostly_held = held > total * (1 + is_held.mean()) / 2
    return bool(held[is_mostly_held].sum() >= _LARGE_SHARE * held.sum())


def _leave_out_overlaps(rows: Array, split: Array, windows: Windows) -> None:
    train = rows[split[rows] == TRAIN]
    validation = rows[split[rows] == VALIDATION]
    test = rows[split[rows] == TEST]
    # Validation samples choose the model, so they must not overlap test samples either.
    split[overlapping(windows, validation, test)] = LEFT_OUT
    kept_validation = validation[split[validation] == VALIDATION]
    split[overlapping(windows, train, np.concatenate([test, kept_validation]))] = LEFT_OUT

    if (split[train] == LEFT_OUT).all():
        raise BadInput(
            "The samples are sliding windows, and every one for training overlaps one that is held out. "
            "Lower partition.test_fraction, or give each client a longer series."
        )
    if len(validation) and not len(kept_validation):
        raise BadInput(
            "The samples are sliding windows, and every one for validation overlaps a test sample. "
            "Raise partition.validation_fraction."
        )
    log.info(
        "The samples are sliding windows, so each client's last are held out. "
        f"{(split[rows] == LEFT_OUT).sum():,} that overlap those are left out."
    )


def _unseen_clients(sizes: Array, corpus: Corpus, settings: PartitionSettings, seed: int) -> Array:
    """Draw the clients that never train, from among those that have training samples."""
    candidates = np.flatnonzero(sizes)
    fraction = settings.unseen_fraction
    count = int(fraction * len(candidates) + 0.5)
    if not 0 < count < len(candidates):
        cure = "Lower it" if count else "Raise it"
        raise BadInput(f"partition.unseen_fraction = {fraction} takes {count} of {len(candidates)} clients. {cure}.")
    if corpus.windows.reach and settings.guards_against_leaks and not settings.keeps_clients:
        raise BadInput(
            f"The samples are overlapping windows, and partition.kind = {settings.kind} deals them to seen and unseen "
            "clients alike. Give the data clients of its own, or remove partition.unseen_fraction."
        )
    order = np.argsort(derive(seed, Purpose.UNSEEN, candidates))
    return candidates[order[:count]]
