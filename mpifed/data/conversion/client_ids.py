"""Client ids, from whatever they were written as to numbers from 0."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mpifed.data.samples import Samples, Source
from mpifed.data.spelling import as_text, without_spelling
from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_CLIENTS
from mpifed.formats.numbers import marks_a_gap
from mpifed.ragged import Array

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_WORD = re.compile(r".{,3}|[^a-z]*|[^A-Z]*|[A-Z]?[a-z]{3}.*|[a-z]?([A-Z][a-z]+)+\d*")
"""Letter case as people write it: `NORTH`, `siteA` or `McKay`, but not `aB3x`."""


def number_clients(ids: Array) -> tuple[Array, Array]:
    """The sorted names, and each id's place among them. Ids that are all integers sort as numbers."""
    distinct, numbers = np.unique(ids, return_inverse=True)
    if len(distinct) > MAX_CLIENTS:
        raise BadInput(f"The data has {len(distinct):,} clients, and the limit is {MAX_CLIENTS:,}. Merge some.")
    names = as_text(distinct)
    if distinct.dtype.kind in "US" and all(map(_INTEGER.fullmatch, names)):
        order = np.array(sorted(range(len(names)), key=lambda place: int(names[place])))
        names, numbers = names[order], np.argsort(order)[numbers]
    return np.array([name.encode(errors="backslashreplace") for name in names.tolist()]), numbers


def with_one_spelling(source: Source) -> Source:
    """Where each sample has its own client id, a gap is refused, and each client keeps the spelling that comes first.

    The name of a file or of one of LEAF's users is no slip, and stays as it is. So does a generated id.
    """

    def read() -> Iterator[Samples]:
        spellings: dict[str, str] = {}
        for samples in source.read():
            ids = samples.client
            are_words = ids is not None and ids.ndim == 1 and ids.dtype.kind in "US" and len(ids) == len(samples.y)
            yield _respelled(samples, as_text(ids), spellings) if ids is not None and are_words else samples

    return replace(source, read=read)


def _is_opaque(word: str) -> bool:
    return not all(map(_WORD.fullmatch, re.findall(r"[^\W_]+", word)))


def _respelled(samples: Samples, ids: Array, spellings: dict[str, str]) -> Samples:
    words, rows, places = np.unique(ids, return_index=True, return_inverse=True)
    chosen = words.tolist()
    # Among many generated ids, some look like words by chance.
    are_opaque = 4 * sum(map(_is_opaque, chosen)) > len(chosen)
    notes = []
    for place in np.argsort(rows).tolist():
        word = chosen[place]
        if marks_a_gap(word):
            problem = f"the client is {word!r}, which marks a gap. Give the sample a client, or rename that client."
            raise samples.error(int(rows[place]), problem)
        if are_opaque or _is_opaque(word):
            continue
        chosen[place] = spellings.setdefault(without_spelling(word), word)
        if chosen[place] != word:
            notes.append(f"The clients {chosen[place]!r} and {word!r} are taken for one.")
    if chosen == words.tolist():
        return samples
    return replace(samples, client=np.array(chosen)[places], notes=[*samples.notes, *notes])
