"""The vocabulary of `characters` and `words`. Only the samples that train give it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.labels.targets import renumbered
from mpifed.data.text.continuations import with_continuations
from mpifed.ragged import Array

SPECIAL_TOKENS = ("<padding>", "<unknown>")
UNKNOWN = SPECIAL_TOKENS.index("<unknown>")
MAX_VOCABULARY = 50_000

_ROWS_AT_ONCE = 2**14


def commonest(counts: Mapping[str, int], most: int | None = MAX_VOCABULARY) -> list[str]:
    """Return a vocabulary: the special tokens, and then the commonest others in alphabetical order."""
    by_count = sorted(counts, key=lambda token: (-counts[token], token))
    return [*SPECIAL_TOKENS, *sorted(by_count[:most])]


def vocabulary_of(corpus: Corpus, rows: Array) -> list[str]:
    """Return the vocabulary that these rows alone would give."""
    tokens = corpus.encoding["vocabulary"]
    counts = np.zeros(len(tokens), np.int64)
    if corpus.encoding.get("packed"):
        rows, _ = with_continuations(corpus, rows)
    for piece in np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE)):
        counts += np.bincount(_tokens_in(corpus, piece), minlength=len(tokens))
    counts[: len(SPECIAL_TOKENS)] = 0
    return commonest({token: count for token, count in zip(tokens, counts.tolist(), strict=True) if count})


def in_vocabulary(corpus: Corpus, vocabulary: list[str]) -> Corpus:
    """Return the corpus with its tokens numbered as in `vocabulary`."""
    old_vocabulary = corpus.encoding["vocabulary"]
    if vocabulary == old_vocabulary:
        return corpus
    numbers = {token: number for number, token in enumerate(vocabulary)}
    new_numbers = np.array([numbers.get(token, UNKNOWN) for token in old_vocabulary], corpus.x.dtype)
    x = new_numbers[corpus.x]
    corpus = replace(
        corpus,
        x=x,
        encoding=corpus.encoding | {"vocabulary": vocabulary, "tokens": len(vocabulary)},
        extreme_rows=[int(place) // x.shape[1] for place in (x.argmin(), x.argmax())],
    )
    if not corpus.encoding["predicts_next"]:
        return corpus
    return replace(corpus, y=renumbered(corpus.y, new_numbers), outputs=len(vocabulary))


def _tokens_in(corpus: Corpus, rows: Array) -> Array:
    x = corpus.x[rows]
    if not corpus.encoding["predicts_next"] or corpus.encoding.get("packed"):
        return x.ravel()
    # Next-token targets hold all of a text but its first token and its prompt.
    targets = corpus.y[rows]
    return np.concatenate([x[:, 0], x[:, 1:][targets[:, :-1] < 0], targets[targets >= 0]])
