"""Client ids, from whatever they were written as to numbers from 0."""

import re

import numpy as np

from mpifed.data.words import Complaints, as_text, first_lookalikes, marks_a_gap, without_spelling
from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_CLIENTS
from mpifed.ragged import Array

_INTEGER = re.compile(r"-?[0-9]{1,30}")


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


def warn_of_slips(names: Array, owner: Array, complaints: Complaints) -> None:
    """`owner` has each sample's place among `names`."""
    words = as_text(names).tolist()
    if gaps := [place for place, word in enumerate(words) if marks_a_gap(word)]:
        complaints.warn(
            int((owner == gaps[0]).argmax()),
            f"{words[gaps[0]]!r} is taken for a client. If it marks a gap, give those samples a client or remove them.",
        )
    if pair := first_lookalikes(words, without_spelling):
        complaints.warn(
            int((owner == pair[1]).argmax()),
            f"{words[pair[0]]!r} and {words[pair[1]]!r} are taken for two clients. If they are one, spell them alike.",
        )
