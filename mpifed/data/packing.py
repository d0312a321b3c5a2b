"""`data.pack`: joining texts, and cutting them into rows of one length.

It comes after the partition and the hold-out, so no row mixes two clients, or training texts with held-out ones.
"""

import logging
from dataclasses import replace

import numpy as np

from mpifed import ragged
from mpifed.data.corpus import NOBODY, Corpus
from mpifed.data.federation import Federation, shares_of
from mpifed.data.samples import UNLABELLED
from mpifed.data.splits import TRAIN
from mpifed.data.text.continuations import with_continuations
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array, Groups

log = logging.getLogger(__name__)

_PIECES_AT_ONCE = 2**12


def packed(federation: Federation, experiment: Experiment) -> Federation:
    """Return the federation with rows of `data.max_length` tokens in place of its texts."""
    packer = _Packer(federation.corpus, experiment.data.token_limit or federation.corpus.y.shape[1])
    train = packer.pack(federation.train)
    log.info(f"The training text is packed into {len(train.rows):,} rows.")
    held_out = {name: packer.pack(getattr(federation, name)) for name in ("validation", "test", "unseen")}
    common_validation = packer.pack_together(federation.common_validation)
    common_test = packer.pack_together(federation.common_test)
    return replace(
        federation,
        corpus=packer.corpus(),
        train=train,
        validation=held_out["validation"],
        test=held_out["test"],
        unseen=held_out["unseen"],
        common_validation=common_validation,
        common_test=common_test,
        shares=shares_of(experiment, train.sizes),
        unpacked=federation,
    )


class _Packer:
    """Collects the rows that it makes of a corpus's texts."""

    def __init__(self, texts: Corpus, length: int) -> None:
        self._texts = texts
        self._length = length
        self._rows: list[Array] = []

    def pack(self, groups: Groups) -> Groups:
        """Pack each client's texts in their order. Its last row is shorter, and a lone token there has no target."""
        tokens, text_lengths = self._tokens(groups.rows)
        totals = np.bincount(ragged.owners(groups.sizes), text_lengths, len(groups.sizes)).astype(np.int64)
        row_counts = (totals + self._length - 2) // self._length
        owners = ragged.owners(row_counts)
        offsets = ragged.positions(row_counts) * self._length
        starts = ragged.starts(totals)[owners] + offsets
        lengths = np.minimum(totals[owners] - offsets, self._length)

        first = len(self._rows)
        self._rows += [tokens[start : start + length] for start, length in zip(starts, lengths, strict=True)]
        return Groups(np.arange(first, len(self._rows)), row_counts)

    def pack_together(self, rows: Array) -> Array:
        return self.pack(Groups(rows, np.array([len(rows)]))).rows

    def corpus(self) -> Corpus:
        """Return all rows so far, with each token's successor as its target."""
        count = len(self._rows)
        width = max(map(len, self._rows), default=2) - 1
        names = [name for name, _, _ in self._texts.fields]
        fields = np.zeros((count, max(len(names), 1), width), np.int32)
        y = np.full((count, width), UNLABELLED)
        for row, tokens in enumerate(self._rows):
            inputs = len(tokens) - 1
            fields[row, 0, :inputs] = tokens[:-1]
            fields[row, 1:, :inputs] = 1  # the attention mask, if there is one
            y[row, :inputs] = tokens[1:]
        x = fields.reshape(count, -1)
        return replace(
            self._texts,
            x=x,
            y=y,
            fields=[(name, [width], "i") for name in names],
            target_shape=[width],
            extreme_rows=[int(place) // x.shape[1] for place in (x.argmin(), x.argmax())],
            # Only the texts have these.
            split=np.full(count, TRAIN, np.int8),
            owner=np.full(count, NOBODY),
            identity=np.zeros(count, np.uint64),
        )

    def _tokens(self, rows: Array) -> tuple[Array, Array]:
        """Return the tokens of those texts, one after another, and how many each text has."""
        pieces, piece_counts = with_continuations(self._texts, rows)
        tokens = []
        piece_lengths = []
        for some in np.array_split(pieces, len(pieces) // _PIECES_AT_ONCE + 1):
            padded = self._texts.y[some]
            tokens.append(padded[padded != UNLABELLED].astype(np.int32))
            piece_lengths.append((padded != UNLABELLED).sum(axis=1))
        text_lengths = np.bincount(ragged.owners(piece_counts), np.concatenate(piece_lengths), len(rows))
        return np.concatenate(tokens), text_lengths
