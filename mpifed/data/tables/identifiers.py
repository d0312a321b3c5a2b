"""Telling ids and row numbers from the measurements in a table.

A model can learn an id by heart, and in a table that is sorted by label a row number gives the label away.
A column comes as `portions`: its values from one file or several.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from mpifed.data.arrays import as_text, holds_numbers
from mpifed.data.spelling import words_of
from mpifed.formats.numbers import as_number, is_amount, marks_a_gap
from mpifed.ragged import Array

_WHO = (
    "(patient|pat|pt|subject|subj|participant|respondent|person|customer|cust|user|client|student|employee|passenger"
    "|member|account|record|case|sample|specimen|row|object|serial|invoice|transaction|encounter|s(?!nr|id)|sl|sr)"
)
_NUMBER = "(no|nr|nbr|num|number|key|code|idx|index|#)"
# These match a name's words, joined by spaces.
_SURE_ID = re.compile(
    rf"{_WHO} ?(id|no|nr|nbr|#)|(patient|subject|participant|row) ?{_NUMBER}|id|uid|uuid|guid|mrn|unnamed \d+"
)
_SOMEONES_ID = re.compile(rf".* {_WHO} ?id|(.* )?(uid|uuid|guid|mrn|ssn)")
_ID = re.compile(rf"(.* )?(id|identifier)( no| number)?|.+ id \d+|id \D.*|{_WHO}( ?{_NUMBER})+")
_ABOUT_IDS = re.compile(
    r"(has|is|same|n|num|count|nunique|distinct|number of) .*|.* (count|counts|length|len|freq|frequency)"
)
_MAYBE_ROW = re.compile(rf"{_NUMBER}|(?!s$){_WHO}|level 0|pid|sid")
_MAYBE_ID = re.compile(rf".* {_NUMBER}|id \d+")
_MEASURE = re.compile(
    r"(.* )?(x|t|time|(year|age|month|week|day|hour|minute|second|step|epoch|cycle|period|rank|dose|size"
    r"|temp|temperature|depth|height|altitude|elevation|length|width|thickness|radius|diameter|distance|area|volume"
    r"|angle|degree|weight|mass|load|force|torque|pressure|speed|velocity|rpm|frequency|freq|wavelength|voltage|volt"
    r"|current|power|energy|humidity|concentration|percent|percentage|price|cost|amount|quantity|score|duration"
    r"|atomic|reynolds|mach)s?)( .*)?|(n|num|number of) .*s"
    r"|.+ (mm|cm|m|km|nm|ft|mg|g|kg|ml|ms|sec|hz|khz|mhz|kpa|psi|mv|kw|db|deg|celsius|kelvin|pct)"
)

_ROWS_TO_TELL = 10
_ROWS_TO_BE_SURE = 50
_FEW_CATEGORIES = 20
_MOST_CATEGORIES = 2000
_ROWS_FOR_EACH_CATEGORY = 5
_FIRST_SERIAL_NUMBER = 1000
_YEARS = range(1700, 2100)


def is_named_like_an_id(name: str) -> bool:
    words = " ".join(words_of(name))
    return any(pattern.fullmatch(words) for pattern in (_SURE_ID, _SOMEONES_ID, _ID, _MAYBE_ROW, _MAYBE_ID))


def is_named_like_a_measure(name: str) -> bool:
    if name == "X":  # That is R's name for the row numbers.
        return False
    return bool(_MEASURE.fullmatch(" ".join(words_of(name))))


def is_id(name: str, portions: Sequence[Array]) -> bool:
    """Tell whether a column holds ids or row numbers. The less its name says, the more its values must."""
    if not is_named_like_an_id(name) and _repeats_a_number(portions):
        return False
    values = _whole_numbers_or_words(portions)
    if values is None:
        return False
    words = " ".join(words_of(name))
    if _SURE_ID.fullmatch(words):
        return True

    are_numbers = values.dtype.kind == "f"
    rows = len(values)
    distinct = len(np.unique(values) if are_numbers else set(values.tolist()))
    mostly_differ = distinct >= 0.9 * rows
    if not _ABOUT_IDS.fullmatch(words):
        if _SOMEONES_ID.fullmatch(words):
            return distinct > 2 or mostly_differ  # Or else it is a flag.
        if _ID.fullmatch(words):
            return not _are_categories(values, distinct)
    if words in ("index", "idx") and mostly_differ:
        return True

    if rows < _ROWS_TO_TELL:
        return False
    if are_numbers:
        return _are_serial_numbers(name, values, portions, distinct, mostly_differ)
    if is_named_like_an_id(name):
        return mostly_differ
    return distinct == rows >= _ROWS_TO_BE_SURE and not any(map(is_amount, values.tolist()))


def may_give_the_label_away(name: str, portions: Sequence[Array], labels: Sequence[Array]) -> bool:
    """Tell whether a column that `is_id` lets pass counts like a row number, and the labels go with it.

    A quantity that was varied step by step looks just the same, so only the user can say which it is.
    """
    if is_named_like_a_measure(name) or not labels or any(portion.ndim > 1 for portion in labels):
        return False
    values = None if _repeats_a_number(portions) else _whole_numbers_or_words(portions)
    if values is None or values.dtype.kind != "f" or not len(values) or not _count_the_rows(values, portions):
        return False
    _, ranks = np.unique(np.concatenate(labels), return_inverse=True)
    orders = [ranks]
    if len(ranks) == len(values):
        orders.append(ranks[np.argsort(values)])
    step_by_chance = _mean_step(np.random.default_rng(0).permutation(ranks))
    return any(2 * _mean_step(order) < step_by_chance for order in orders)


def known_values(portions: Sequence[Array]) -> Array:
    """Return a column's values without its gaps, as floats if all are numbers."""
    if all(map(holds_numbers, portions)):
        values = np.concatenate(portions, dtype=np.float64)
        return np.asarray(values[np.isfinite(values)])
    cells: list[str] = []
    for portion in portions:
        cells += map(str, portion.tolist()) if portion.dtype == object else as_text(portion).tolist()
    numbers = {cell: as_number(cell) for cell in set(cells) if not marks_a_gap(cell)}
    known = [cell for cell in cells if cell in numbers]
    if any(map(math.isnan, numbers.values())):
        return np.array(known, object)
    return np.array([numbers[cell] for cell in known], np.float64)


def _whole_numbers_or_words(portions: Sequence[Array]) -> Array | None:
    """Return the known values, or None if they are fractions or lists, which no id is."""
    if any(portion.ndim > 1 for portion in portions):
        return None
    # The first rows settle it for most columns, and that is much quicker.
    if _has_fractions(known_values([portions[0][:_ROWS_TO_BE_SURE]])):
        return None
    values = known_values(portions)
    return None if _has_fractions(values) else values


def _repeats_a_number(portions: Sequence[Array]) -> bool:
    """Tell from its first rows alone that a column of numbers does not count the rows."""
    if not all(portion.ndim == 1 and holds_numbers(portion) for portion in portions):
        return False
    first = portions[0][:_ROWS_TO_BE_SURE]
    known = first[np.isfinite(first)].tolist()
    return len(set(known)) < len(known)


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values != np.floor(values)).any())


def _are_categories(values: Array, distinct: int) -> bool:
    """Tell whether few values repeat, as the codes of shops do. Many numbers that only rise stand in for the row's."""
    if distinct <= min(_FEW_CATEGORIES, len(values) / 2):
        return True
    only_rise = values.dtype.kind == "f" and (np.diff(values) >= 0).all()
    return distinct <= min(_MOST_CATEGORIES, len(values) / _ROWS_FOR_EACH_CATEGORY) and not only_rise


def _are_serial_numbers(
    name: str, values: Array, portions: Sequence[Array], distinct: int, mostly_differ: bool
) -> bool:
    """Judge whole numbers whose name does not settle it."""
    words = " ".join(words_of(name))
    rows = len(values)
    steps = np.diff(values)
    if _MAYBE_ROW.fullmatch(words) and np.mean(steps == 1) >= 0.8:  # The count may start again, in joined tables.
        return True
    if is_named_like_a_measure(name):
        return False
    if is_named_like_an_id(name) and mostly_differ and rows >= _FEW_CATEGORIES:
        is_dense = np.ptp(values) < 2 * rows
        is_called_a_number = words.endswith((" no", " nr", " nbr"))
        if (steps > 0).all() or (distinct == rows and (is_dense or is_called_a_number)):
            return True
    first = int(values.min())
    starts_like_an_id = first in (0, 1) or (first >= _FIRST_SERIAL_NUMBER and first not in _YEARS)
    return (starts_like_an_id or is_named_like_an_id(name)) and _count_the_rows(values, portions)


def _count_the_rows(values: Array, portions: Sequence[Array]) -> bool:
    """Tell whether the values go up by one within each portion, or would if they were sorted."""
    if values.min() > 1 and len(values) < _ROWS_TO_BE_SURE:
        return False
    steps = np.concatenate([np.diff(known_values([portion])) for portion in portions])
    count_up = len(steps) >= _ROWS_TO_TELL - 1 and (steps > 0).all() and np.mean(steps == 1) >= 0.9
    is_dense = len(values) >= _FEW_CATEGORIES and np.ptp(values) == len(values) - 1
    were_shuffled = is_dense and (np.diff(np.sort(values)) == 1).all()
    return bool(count_up or were_shuffled)


def _mean_step(ranks: Array) -> float:
    return float(np.abs(np.diff(ranks)).mean())
