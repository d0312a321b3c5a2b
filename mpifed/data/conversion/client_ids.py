"""Client ids, from whatever they were written as to numbers from 0."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mpifed.data.arrays import as_text, first_row, holds_text, joined
from mpifed.data.complaints import Complaints
from mpifed.data.corpus import NOBODY
from mpifed.data.samples import Samples, Source
from mpifed.data.spelling import without_spelling
from mpifed.data.splits import LEFT_OUT, TEST
from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_CLIENTS
from mpifed.formats.numbers import marks_a_gap
from mpifed.ragged import Array

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_WORD = re.compile(r".{,3}|[^a-z]*|[^A-Z]*|[A-Z]?[a-z]{3}.*|[a-z]?([A-Z][a-z]+)+\d*")
"""Letter case as people write it: `NORTH`, `siteA` or `McKay`, but not `aB3x`."""


def owners_and_names(portions: Sequence[Samples], split: Array, complaints: Complaints) -> tuple[Array, Array]:
    """Return each sample's client number, and the clients' names. Only test samples may lack a client."""
    owner = np.full(len(split), NOBODY)
    sizes = [len(samples.y) for samples in portions]
    has_client = np.repeat([samples.client is not None for samples in portions], sizes)
    if not has_client.any():
        return owner, np.zeros(0, "S1")
    lacks_client = ~has_client & (split != TEST) & (split != LEFT_OUT)
    if lacks_client.any():
        problem = "the test samples have client ids, but this one has none. Add them."
        raise complaints.error(first_row(lacks_client), problem)

    ids = []
    samples_of_id = []
    for samples, size in zip(portions, sizes, strict=True):
        if samples.client is not None:
            # One id for a whole portion names a client even if it has no samples.
            ids.append(np.atleast_1d(samples.client))
            samples_of_id.append(np.ones(size, int) if samples.client.ndim else np.array([size]))
    names, numbers = _number_clients(joined(ids))
    owner[has_client] = np.repeat(numbers, np.concatenate(samples_of_id))
    return owner, names


def _number_clients(ids: Array) -> tuple[Array, Array]:
    """Return the sorted names, and each id's place among them. Ids that are all integers sort as numbers."""
    distinct, numbers = np.unique(ids, return_inverse=True)
    if len(distinct) > MAX_CLIENTS:
        raise BadInput(f"The data has {len(distinct):,} clients, and the limit is {MAX_CLIENTS:,}. Merge some.")
    names = as_text(distinct)
    if holds_text(distinct) and all(map(_INTEGER.fullmatch, names)):
        order = np.array(sorted(range(len(names)), key=lambda place: int(names[place])))
        names = names[order]
        numbers = np.argsort(order)[numbers]
    return np.array([name.encode(errors="backslashreplace") for name in names.tolist()]), numbers


def with_one_spelling(source: Source) -> Source:
    """Where each sample has its own client id, refuse a gap, and give each client the spelling that comes first.

    The name of a file or of one of LEAF's users is no slip, and stays as it is. So does a generated id.
    """

    def read() -> Iterator[Samples]:
        spellings: dict[str, str] = {}
        for samples in source.read():
            yield _respelled(samples, spellings)

    return replace(source, read=read)


def _respelled(samples: Samples, spellings: dict[str, str]) -> Samples:
    """Return the samples with the `spellings` of earlier portions, to which this one's new clients are added."""
    ids = samples.client
    if ids is None or ids.ndim != 1 or not holds_text(ids) or len(ids) != len(samples.y):
        return samples
    distinct, first_rows, places = np.unique(as_text(ids), return_index=True, return_inverse=True)
    words = distinct.tolist()
    # Among many generated ids, some look like words by chance.
    are_generated = 4 * sum(map(_is_generated, words)) > len(words)

    chosen = list(words)
    notes = []
    for place in np.argsort(first_rows).tolist():
        word = words[place]
        if marks_a_gap(word):
            problem = f"the client is {word!r}, which marks a gap. Give the sample a client, or rename that client."
            raise samples.error(int(first_rows[place]), problem)
        if are_generated or _is_generated(word):
            continue
        chosen[place] = spellings.setdefault(without_spelling(word), word)
        if chosen[place] != word:
            notes.append(f"The clients {chosen[place]!r} and {word!r} are taken for one.")
    if chosen == words:
        return samples
    return replace(samples, client=np.array(chosen)[places]).with_notes(notes)


def _is_generated(client_id: str) -> bool:
    """Tell whether an id mixes letter case as no person would. Its case is then part of it."""
    return not all(map(_WORD.fullmatch, re.findall(r"[^\W_]+", client_id)))
