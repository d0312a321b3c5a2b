"""How texts wait in the cache for `data.pack`: whole, in pieces of one row each.

A text's first piece stands for it in partitions and hold-outs. The others follow it, marked as left out.
"""

from dataclasses import replace

import numpy as np

from mpifed import ragged
from mpifed.data.arrays import padded_rows
from mpifed.data.corpus import Corpus
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.splits import LEFT_OUT
from mpifed.ragged import Array


def as_pieces(
    samples: Samples, texts: list[list[int]], length: int, pieces_are_samples: bool
) -> tuple[Samples, list[list[int]]]:
    """Return a sample for each piece of the texts, with its tokens as labels, and the pieces.

    With `pieces_are_samples`, none continues another, so that one long text can be shared out and held out.
    """
    counts = np.array([-(-len(text) // length) for text in texts], np.int64)
    pieces = [text[first : first + length] for text in texts for first in range(0, len(text), length)]
    # A long text must not be repeated for each of its pieces.
    text_bytes = samples.text_bytes if (counts == 1).all() else None
    samples = replace(samples, x=np.zeros(len(texts)), text_bytes=text_bytes).select(ragged.owners(counts))
    if not pieces_are_samples:
        samples = replace(samples, split=np.where(ragged.positions(counts) == 0, samples.split, LEFT_OUT))
    return replace(samples, y=padded_rows(pieces, UNLABELLED)), pieces


def with_continuations(corpus: Corpus, rows: Array) -> tuple[Array, Array]:
    """Return the rows, each followed by those that continue its text, and how many pieces each text has."""
    firsts = np.flatnonzero(corpus.split != LEFT_OUT)
    counts = np.diff(firsts, append=len(corpus.split))[np.searchsorted(firsts, rows)]
    return np.repeat(rows, counts) + ragged.positions(counts), counts
