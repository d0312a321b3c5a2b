"""Telling ids, row numbers and dates from the measurements in a table.

A model can learn an id by heart, and in a table that is sorted by label a row number gives the label away.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from mpifed.data.words import as_text, words_of
from mpifed.files.numbers import as_number, is_amount, marks_a_gap
from mpifed.ragged import Array

_WHO = (
    "(patient|pat|pt|subject|subj|participant|respondent|person|customer|cust|user|client|student|employee|passenger"
    "|member|account|record|case|sample|specimen|row|object|serial|invoice|transaction|encounter|s|sl|sr)"
)
_NUMBER = "(no|nr|nbr|num|number|key|code|idx|index|#)"
# These match a name's words, joined by spaces.
_SURE_ID = re.compile(
    rf"(.* )?{_WHO} ?id|{_WHO} ?(no|nr|nbr|#)|(patient|subject|participant|row) ?{_NUMBER}"
    r"|id|(.* )?(uid|uuid|guid|mrn|ssn)|unnamed \d+"
)
_ID = re.compile(rf"(.* )?(id|identifier)( \d+| no| number)?|id .*|{_WHO}( ?{_NUMBER})+")
_MAYBE_ROW = re.compile(rf"{_NUMBER}|(?!s$){_WHO}|level 0|pid|sid")
_MAYBE_ID = re.compile(rf".* {_NUMBER}")
_MEASURE = re.compile(
    r"(.* )?(x|t|time|(year|age|month|week|day|hour|minute|second|step|epoch|cycle|period|rank|dose|size)s?)( .*)?"
)
_TIME = re.compile(r"(.* )?(date|datetime|time|timestamp|ts|day|at|created|dob)( .*)?")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"((1[6-9]|2[01])\d\d([-/.]\d\d?[-/.]\d\d?|[-/](0[1-9]|1[0-2])|年.*)"
    r"|[0-3]?\d[-/][0-3]?\d[-/](\d\d){1,2}|[0-3]?\d\. ?[01]?\d\. ?\d{4}|[0-3]\d\.[01]\d\.\d\d"
    rf"|([a-z]{{3,9}},? )?(\d\d?[-. ]*{_MONTH}[-, ]*|{_MONTH} \d\d?(st|nd|rd|th)?,? )\d\d(\d\d)?|{_MONTH}[- ]\d{{4}})"
    r"([t ,:].*)?",
    re.IGNORECASE,
)
_ROWS_TO_TELL = 10
_ROWS_TO_BE_SURE = 50
_FEW_CATEGORIES = 20


def is_named_like_an_id(name: str) -> bool:
    words = " ".join(words_of(name))
    return any(pattern.fullmatch(words) for pattern in (_SURE_ID, _ID, _MAYBE_ROW, _MAYBE_ID))


def is_id(name: str, portions: Sequence[Array]) -> bool:
    """`portions` are the column's values, from one file or several. A name alone never decides."""
    if any(portion.ndim > 1 for portion in portions):
        return False
    words = " ".join(words_of(name))
    values = _known_values(portions)
    are_numbers = values.dtype.kind == "f"
    if are_numbers and (values % 1 != 0).any():
        return False
    rows, distinct = len(values), len(np.unique(values))
    mostly_differ = distinct >= 0.9 * rows
    if _SURE_ID.fullmatch(words):
        return True
    if _ID.fullmatch(words):  # with few values, it is the code of a category, or a count
        return distinct > min(_FEW_CATEGORIES, rows / 2)
    if words in ("index", "idx") and mostly_differ:
        return True
    if rows < _ROWS_TO_TELL:
        return False
    if not are_numbers:
        if is_named_like_an_id(name):
            return mostly_differ
        return distinct == rows >= _ROWS_TO_BE_SURE and not any(map(is_amount, values.tolist()))
    if _MAYBE_ROW.fullmatch(words) and np.mean(np.diff(values) == 1) >= 0.8:  # it may start again, in joined tables
        return True
    if is_named_like_an_id(name) and mostly_differ and rows >= _FEW_CATEGORIES:
        is_dense = np.ptp(values) < 2 * rows and distinct == rows
        if is_dense or (np.diff(values) > 0).all() or (words.endswith((" no", " nr", " nbr")) and distinct == rows):
            return True
    is_measure = bool(_MEASURE.fullmatch(words)) and name != "X"  # R's name for the row numbers
    return not is_measure and _numbers_the_rows(values, [_known_values([portion]) for portion in portions])


def holds_dates(portions: Sequence[Array]) -> bool:
    """Whether most of the column's different texts are dates."""
    cells = {cell.strip() for portion in portions if portion.dtype.kind == "U" for cell in portion.ravel().tolist()}
    known = [cell for cell in cells if not marks_a_gap(cell)]
    return 2 * sum(bool(_DATE.fullmatch(cell)) for cell in known) > len(known)


def holds_numbered_dates(name: str, portions: Sequence[Array]) -> bool:
    """Whether a column that is named for a time holds numbers like 20200131, or Unix time in any of its units."""
    if not _TIME.fullmatch(" ".join(words_of(name))) or any(portion.ndim > 1 for portion in portions):
        return False
    values = _known_values(portions)
    if values.dtype.kind != "f" or not len(values):
        return False
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    is_calendar = (year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    from_1990_to_2040 = [(values > 6.3e8 * unit) & (values < 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
    return any(found.all() for found in (is_calendar, *from_1990_to_2040))


def _numbers_the_rows(values: Array, portions: Sequence[Array]) -> bool:
    if values.min() > 1 and len(values) < _ROWS_TO_BE_SURE:
        return False
    steps = np.concatenate([np.diff(portion) for portion in portions])
    counts_up = len(steps) >= _ROWS_TO_TELL - 1 and (steps > 0).all() and np.mean(steps == 1) >= 0.9
    was_shuffled = len(values) >= _FEW_CATEGORIES and (np.diff(np.sort(values)) == 1).all()
    return bool(counts_up or was_shuffled)


def _known_values(portions: Sequence[Array]) -> Array:
    """Without the gaps, and as floats if all are numbers."""
    if all(portion.dtype.kind in "biuf" for portion in portions):
        values = np.concatenate(portions, dtype=np.float64)
        return np.asarray(values[np.isfinite(values)])
    cells = [
        str(cell)
        for portion in portions
        for cell in (portion if portion.dtype == object else as_text(portion)).tolist()
    ]
    numbers = {cell: as_number(cell) for cell in set(cells) if not marks_a_gap(cell)}
    if any(map(math.isnan, numbers.values())):
        return np.array([cell for cell in cells if cell in numbers], object)
    return np.array([numbers[cell] for cell in cells if cell in numbers], np.float64)
