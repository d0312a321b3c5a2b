"""The vocabulary of `characters` and `words`. Only the samples that train give it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.ragged import Array

SPECIAL = ("<padding>", "<unknown>")
UNKNOWN = 1
MOST_WORDS = 50_000
_ROWS_AT_ONCE = 2**14


def commonest(counts: Mapping[str, int], most: int | None = MOST_WORDS) -> list[str]:
    by_count = sorted(counts, key=lambda token: (-counts[token], token))
    return [*SPECIAL, *sorted(by_count[:most])]


def vocabulary_of(corpus: Corpus, rows: Array) -> list[str]:
    tokens = corpus.encoding["vocabulary"]
    counts = np.zeros(len(tokens), np.int64)
    for piece in np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE)):
        # Next-token targets hold all of a text but its first token.
        x, y = corpus.x[piece], corpus.y[piece]
        used = np.r_[x[:, 0], y[y >= 0]] if corpus.encoding["predicts_next"] else x.ravel()
        counts += np.bincount(used, minlength=len(tokens))
    counts[: len(SPECIAL)] = 0
    return commonest({token: count for token, count in zip(tokens, counts.tolist(), strict=True) if count})


def in_vocabulary(corpus: Corpus, vocabulary: list[str]) -> Corpus:
    """With its tokens numbered as there."""
    if vocabulary == corpus.encoding["vocabulary"]:
        return corpus
    numbers = {token: number for number, token in enumerate(vocabulary)}
    renumbered = np.array([numbers.get(token, UNKNOWN) for token in corpus.encoding["vocabulary"]], corpus.x.dtype)
    x, encoding = renumbered[corpus.x], corpus.encoding | {"vocabulary": vocabulary, "tokens": len(vocabulary)}
    extreme_rows = [int(place) // x.shape[1] for place in (x.argmin(), x.argmax())]
    corpus = dataclasses.replace(corpus, x=x, encoding=encoding, extreme_rows=extreme_rows)
    if not encoding["predicts_next"]:
        return corpus
    y = np.where(corpus.y < 0, corpus.y, renumbered[corpus.y.clip(min=0)])
    return dataclasses.replace(corpus, y=y, outputs=len(vocabulary))
