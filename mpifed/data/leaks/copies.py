"""Held-out samples that are copies of training samples, as when a file is read twice or a class is oversampled."""

import logging
import math

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.leaks.identity import inputs_of
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.randomness import generator

log = logging.getLogger(__name__)

_MANY_COPIES = 0.1
_MANY_DISAGREEMENTS = 0.1
_FEWEST_DISTINCT = 50
_PROBED_ROWS = 2048
_PROBED_COLUMNS = 512
_SPARE_BITS = 8
_CURE = 'If samples repeat by the data\'s nature, set partition.hold_out = "random".'


def keep_copies_together(corpus: Corpus, rows: Array, split: Array) -> None:
    """If many held-out samples are copies, move each of `rows` into the split of its last copy.

    That keeps the shares of the splits and of their classes.
    """
    train = rows[split[rows] == TRAIN]
    held = rows[np.isin(split[rows], (VALIDATION, TEST))]
    copies = _copies(corpus, train, held)
    if not len(copies):
        return
    backwards = rows[::-1]
    _, last_copies, group = np.unique(corpus.identity[backwards], return_index=True, return_inverse=True)
    split[backwards] = split[backwards[last_copies]][group]
    log.warning(
        f"{len(copies):,} of {len(held):,} held-out samples would be copies of training samples, so a sample's copies "
        f"are held out together. {_CURE}"
    )


def copies_at_unseen_clients(corpus: Corpus, train: Array, unseen: Array) -> Array:
    """Return the rows of `unseen` that must be left out as copies of training samples."""
    copies = _copies(corpus, train, unseen)
    if len(copies) == len(unseen):
        raise BadInput(f"The unseen clients hold only copies of training samples. Remove those from the data. {_CURE}")
    if len(copies):
        log.warning(f"The unseen clients' {len(copies):,} copies of training samples are left out. {_CURE}")
    return copies


def _copies(corpus: Corpus, train: Array, held: Array) -> Array:
    """Return the rows of `held` that equal one of `train`, if they are many and no coincidence."""
    is_copy = np.isin(corpus.identity[held], corpus.identity[train])
    if is_copy.mean() < _MANY_COPIES or _may_repeat_by_chance(corpus, np.concatenate([train, held])):
        return held[:0]
    return np.asarray(held[is_copy])


def _may_repeat_by_chance(corpus: Corpus, rows: Array) -> bool:
    """Tell whether independent samples could be equal. They can if the inputs take few values, or are stock phrases."""
    identity = corpus.identity[rows]
    _, firsts, counts = np.unique(inputs_of(identity), return_index=True, return_counts=True)
    may_be_stock_phrases = corpus.task == "tokens" and not corpus.encoding.get("has_answers")
    if len(firsts) < _FEWEST_DISTINCT or may_be_stock_phrases:
        return True
    # Copies agree in their labels, and samples that merely look alike often do not.
    disagreements = len(np.unique(identity)) - len(firsts)
    if disagreements > _MANY_DISAGREEMENTS * (counts > 1).sum():
        return True
    needed_bits = math.log2(len(rows)) + _SPARE_BITS
    if "tokens" in corpus.encoding:
        needed_bits *= 2  # The tokens of a text depend on each other, so their bits count half.
    return _collision_entropy(corpus.x, rows[firsts]) < needed_bits


def _collision_entropy(x: Array, rows: Array) -> float:
    """Return minus log2 of the chance that two samples agree everywhere, if their columns are independent."""
    x = x.reshape(len(x), -1)
    probed_rows = generator(0).permutation(rows)[:_PROBED_ROWS]
    column_step = math.ceil(x.shape[1] / _PROBED_COLUMNS)
    agreeing_pairs = np.array([_agreeing_pairs(column) for column in x[probed_rows, ::column_step].T])
    all_pairs = len(probed_rows) * (len(probed_rows) - 1)
    # Each probed column stands for those that were passed over. In a bag of words, a few columns tell almost nothing.
    return float(-column_step * np.log2(agreeing_pairs.clip(min=1) / all_pairs).sum())


def _agreeing_pairs(column: Array) -> int:
    _, counts = np.unique(column, return_counts=True)
    return int((counts * (counts - 1)).sum())
