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
_MANY_COPIES, _MANY_DISAGREEMENTS = 0.1, 0.1
_FEWEST_DISTINCT = 50
_PROBED_ROWS, _PROBED_COLUMNS = 2048, 512
_SPARE_BITS = 8
_CURE = 'If samples repeat by the data\'s nature, set partition.hold_out = "random".'


def keep_copies_together(corpus: Corpus, rows: Array, part: Array) -> None:
    """Of `rows`, each goes where its last copy has gone. That keeps the shares of the sets and of their classes."""
    held = rows[np.isin(part[rows], (VALIDATION, TEST))]
    if count := len(_copies(corpus, rows[part[rows] == TRAIN], held)):
        backwards = rows[::-1]
        _, lasts, group = np.unique(corpus.identity[backwards], return_index=True, return_inverse=True)
        part[backwards] = part[backwards[lasts]][group]
        log.warning(
            f"{count:,} of {len(held):,} held-out samples would be copies of training samples, so a sample's copies "
            f"are held out together. {_CURE}"
        )


def copies_at_unseen_clients(corpus: Corpus, train: Array, unseen: Array) -> Array:
    copies = _copies(corpus, train, unseen)
    if len(copies) == len(unseen):
        raise BadInput(f"The unseen clients hold only copies of training samples. Remove those from the data. {_CURE}")
    if len(copies):
        log.warning(f"The unseen clients' {len(copies):,} copies of training samples are left out. {_CURE}")
    return copies


def _copies(corpus: Corpus, train: Array, held: Array) -> Array:
    """Among the rows `held`, if they are many and no coincidence."""
    is_copy = np.isin(corpus.identity[held], corpus.identity[train])
    if is_copy.mean() < _MANY_COPIES or _may_repeat_by_chance(corpus, np.r_[train, held]):
        return held[:0]
    return np.asarray(held[is_copy])


def _may_repeat_by_chance(corpus: Corpus, rows: Array) -> bool:
    """They do if the inputs take few values. Stock phrases do too."""
    identity = corpus.identity[rows]
    _, firsts, counts = np.unique(inputs_of(identity), return_index=True, return_counts=True)
    if len(firsts) < _FEWEST_DISTINCT or corpus.task == "tokens":
        return True
    # Copies agree in their labels, and samples that merely look alike often do not.
    if len(np.unique(identity)) - len(firsts) > _MANY_DISAGREEMENTS * (counts > 1).sum():
        return True
    needed = math.log2(len(rows)) + _SPARE_BITS
    # The tokens of a text depend on each other, so their bits count half.
    return _bits(corpus.x, rows[firsts]) < needed * (1 + ("tokens" in corpus.encoding))


def _bits(x: Array, rows: Array) -> float:
    """Minus log2 of the chance that two samples agree everywhere, if their columns are independent."""
    x = x.reshape(len(x), -1)
    probed = x[generator(0).permutation(rows)[:_PROBED_ROWS], :: -(-x.shape[1] // _PROBED_COLUMNS)]
    counts = (np.unique(column, return_counts=True)[1] for column in probed.T)
    agreeing_pairs = np.array([(some * (some - 1)).sum() for some in counts]).clip(min=1)
    return float(-np.log2(agreeing_pairs / (len(probed) * (len(probed) - 1))).sum())
