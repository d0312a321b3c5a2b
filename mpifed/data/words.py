"""Labels and ids as text, and the slips that people make in writing them."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpifed.errors import BadInput
from mpifed.files.numbers import as_number
from mpifed.ragged import Array

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf"}


@dataclass(frozen=True)
class Complaints:
    """About a column, by row."""

    about: Callable[[int, str], str]
    warnings: list[str] = field(default_factory=list)

    def error(self, row: int, problem: str) -> BadInput:
        return BadInput(self.about(row, problem))

    def warn(self, row: int, problem: str) -> None:
        self.warnings.append(self.about(row, problem))


def as_text(values: Array) -> Array:
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return values.astype(str)


def marks_a_gap(word: str) -> bool:
    return word.strip().casefold() in _MISSING


def first_lookalikes(words: Sequence[str], plain: Callable[[str], object]) -> tuple[int, int] | None:
    """The places of two words that are the same once they are made `plain`."""
    seen: dict[object, int] = {}
    for place, word in enumerate(words):
        if (earlier := seen.setdefault(plain(word), place)) != place:
            return earlier, place
    return None


def without_case(word: str) -> str:
    """A single character keeps its case, as in a set of letters."""
    plain = unicodedata.normalize("NFKC", word).casefold().strip(" .")
    return plain if len(plain) > 1 else word


def without_spelling(word: str) -> object:
    """Also without spacing, and without the way in which a number is written."""
    number = as_number(word)
    # Beyond 2^53, different ids round to one float.
    return re.sub(r"[\s_-]+", " ", without_case(word)) if math.isnan(number) or abs(number) > 2**53 else number
