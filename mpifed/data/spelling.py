"""Labels and ids as text, and the slips that people make in writing them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array

_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)([.,]0*)?")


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


def words_of(name: str) -> list[str]:
    """The words in the name of a column or a file, in lower case. `PatientNo` and `patient_no` have the same."""
    return re.findall(r"[^\W\d_]+|\d+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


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


def without_spelling(word: str) -> str:
    """Also without spacing, and with 7.0 as 7. Codes such as 007 and 250.10 keep their zeros."""
    if whole := _WHOLE_NUMBER.fullmatch(word.strip().replace("\N{MINUS SIGN}", "-")):
        return whole[1]
    plain = without_case(word.strip() or word)
    return re.sub(r"(?<=\S)[\s_-]+(?=\S)", " ", plain)
