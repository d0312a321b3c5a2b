"""Which of a column's spellings are one category."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mpifed.data.spelling import without_spelling
from mpifed.formats.numbers import as_number, marks_no_answer

_GAP = "(missing)"
_PADDED = re.compile(r"\d+[.,]00+")
"""Programs print 250 as 250.0, but 250.00 may be a code of its own."""


@dataclass(frozen=True)
class Categories:
    """The categories of one column."""

    names: list[str]
    numbers: dict[str, int]
    """Each spelling's place among `names`."""
    are_codes: bool
    """Whether numbers count as they are written, so that 250.1 and 250.10 are two."""


def categories_of(spellings_by_file: Sequence[Collection[str]]) -> Categories:
    """Group a column's spellings into categories. Each is named by its shortest spelling."""
    are_codes = _are_codes(spellings_by_file)
    groups = defaultdict(list)
    for word in set[str]().union(*spellings_by_file):
        groups[category_key(word, are_codes)].append(word)
    names = {key: min(map(_name, words), key=lambda name: (len(name), name)) for key, words in groups.items()}
    keys = sorted(groups, key=lambda key: _sort_key(names[key]))
    numbers = {word: number for number, key in enumerate(keys) for word in groups[key]}
    return Categories([names[key] for key in keys], numbers, are_codes)


def category_key(word: str, are_codes: bool) -> str | float:
    """Return what the spellings of one category have in common."""
    if is_gap(word):
        return _GAP
    if _is_number(word) and not are_codes:
        return as_number(word)
    return _name(word).casefold()


def is_gap(word: str) -> bool:
    return marks_no_answer(word) or word.strip().casefold() in ("inf", "-inf")


def _are_codes(spellings_by_file: Sequence[Collection[str]]) -> bool:
    """Tell whether a column's numbers are codes: if it also has words, or one file prints a number in two ways.

    Files may differ in how they print a number, but one that has both 250.1 and 250.10 means two things.
    """
    for spellings in spellings_by_file:
        known = [word.strip() for word in spellings if not is_gap(word)]
        if any(not _is_number(word) and word.casefold() not in ("none", "-") for word in known):
            return True
        numbers = [word for word in known if _is_number(word)]
        if len(set(map(without_spelling, numbers))) > len(set(map(as_number, numbers))):
            return True
    return False


def _name(word: str) -> str:
    if is_gap(word):
        return _GAP
    word = word.strip()
    return word if _PADDED.fullmatch(word) else without_spelling(word)


def _sort_key(name: str) -> tuple[str, str]:
    """Order categories so that their spelling matters only in a tie."""
    plain = f"{as_number(name):.15g}" if _is_number(name) else re.sub(r"[\s_-]+", " ", name)
    return plain, name


def _is_number(word: str) -> bool:
    number = as_number(word)
    return not math.isnan(number) and abs(number) <= 2**53  # Beyond that, different ids round to one float.
