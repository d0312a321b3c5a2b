"""Telling from the data whether the targets are the next tokens of an input, however the user has laid them out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation
from mpifed.data.samples import UNLABELLED
from mpifed.ragged import Array

_ROWS_READ = 256
_LEAST_AGREEMENT = 0.9
"""Not every target need be the next token: a row may be joined from several texts, and its padding may be labelled."""


@dataclass(frozen=True)
class TokenInput:
    """One input of some training samples, read as rows of tokens."""

    rows: Array
    """The samples' rows in the corpus."""
    columns: slice
    """Where the input lies in a flattened sample."""
    tokens: Array
    """[samples, positions]"""
    is_one_hot: bool

    @property
    def is_padding(self) -> Array:
        """Whether each position is padding, which is taken to be a run of the commonest last token at a row's end."""
        last_tokens, counts = np.unique(self.tokens[:, -1], return_counts=True)
        is_filler = self.tokens == last_tokens[counts.argmax()]
        return np.logical_and.accumulate(is_filler[:, ::-1], axis=1)[:, ::-1]

    def align(self, targets: Array) -> Array:
        """Return one target for each token. A model may be given the last target too, and drop it itself."""
        positions = self.tokens.shape[1]
        lacking = max(positions - targets.shape[1], 0)
        padded = np.pad(targets, ((0, 0), (0, lacking)), constant_values=UNLABELLED)
        return padded[:, :positions]


def has_next_token_targets(federation: Federation) -> bool:
    return any(predicted_inputs(federation))


def predicted_inputs(federation: Federation, given_classes: object = None) -> Iterator[TokenInput]:
    """Yield each input whose next token is the target. `given_classes` is `data.classes`, which may renumber those."""
    corpus = federation.corpus
    if corpus.task != "tokens":
        return
    train = federation.train.rows
    rows = train[np.linspace(0, len(train) - 1, min(len(train), _ROWS_READ)).astype(int)]
    targets = corpus.y[rows]
    if isinstance(given_classes, list) and given_classes and isinstance(given_classes[0], int):
        as_given = np.asarray(given_classes)[targets.clip(min=0)]
        targets = np.where(targets == UNLABELLED, UNLABELLED, as_given)
    for candidate in _token_inputs(corpus, rows):
        if _are_next_tokens(targets, candidate):
            yield candidate


def _token_inputs(corpus: Corpus, rows: Array) -> Iterator[TokenInput]:
    """Yield each input that could be a row of tokens, as numbers or one-hot."""
    samples = corpus.x[rows].reshape(len(rows), -1)
    shapes = [shape for _, shape, _ in corpus.fields] or [list(corpus.x.shape[1:])]
    start = 0
    for shape in shapes:
        columns = slice(start, start + math.prod(shape))
        start = columns.stop
        values = samples[:, columns]
        if shape and values.shape[1] == shape[0]:
            yield TokenInput(rows, columns, values, is_one_hot=False)
        elif len(shape) == 2 and np.isin(values, (0, 1)).all():
            tokens = values.reshape(len(rows), *shape).argmax(axis=2)
            yield TokenInput(rows, columns, tokens, is_one_hot=True)


def _are_next_tokens(targets: Array, candidate: TokenInput) -> bool:
    targets = candidate.align(targets)[:, :-1]
    tokens = candidate.tokens[:, :-1]
    next_tokens = candidate.tokens[:, 1:]
    # Where a token repeats, a tag for this one cannot be told from the next one.
    is_evidence = (targets != UNLABELLED) & ~candidate.is_padding[:, 1:] & (next_tokens != tokens)
    if not is_evidence.any():
        return False
    return bool((targets == next_tokens)[is_evidence].mean() >= _LEAST_AGREEMENT)
