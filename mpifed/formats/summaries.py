"""Rows that sum or average the others, as people add them below a table."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal

import numpy as np

from mpifed.formats.numbers import as_number, marks_no_answer
from mpifed.ragged import Array

LAST_ROWS = 5
"""Summaries are looked for only if one of this many rows at the table's end could be one."""
_SUM = re.compile(
    r"\b((sub|grand)?total(s|e|es|t)?|totaal|sum|sums|summe|suma|somme|gesamt\w*|insgesamt|итого|всего)\b|合計|合计|总计"
)
_OTHER = re.compile(r"\b(average|avg|mean|overall|all|summary|mittelwert|durchschnitt|moyenne|media|promedio)\b")
_LONGEST_CAPTION = 40
_MOST_WORDS = 4
_ENOUGH_COINCIDENCES = 3
_THOUSANDS = re.compile(r"[+-]?\d{1,3}(?P<mark>[,.' \N{NO-BREAK SPACE}])\d{3}((?P=mark)\d{3})*([.,]\d+)?")


def may_be_summary(row: Sequence[str], labels: Collection[int]) -> bool:
    """Return whether a row has a caption such as Total, or nothing in the cells whose places `labels` gives."""
    has_caption = any(_has_word(cell, _SUM) or _has_word(cell, _OTHER) for cell in row)
    return has_caption or _lacks_label(row, labels)


def summary_rows(cells: Array, labels: Collection[int]) -> list[int]:
    """Return the rows that have a caption such as Total or no label, and whose numbers bear that out."""
    has_sum_caption, stands_out = _captions(cells)
    stands_out |= [_lacks_label(row, labels) for row in cells.tolist()]

    numbers = np.vectorize(as_number, otypes=[float])(cells)
    is_subtotal = _subtotals(cells, numbers, has_sum_caption)
    candidates = np.flatnonzero(has_sum_caption | stands_out)
    candidates = candidates[candidates >= len(cells) - LAST_ROWS].tolist()
    found = set(np.flatnonzero(is_subtotal).tolist())
    # The samples end at one of the candidates. Those above it are samples, such as one without a label.
    for end in candidates:
        samples = np.flatnonzero(~is_subtotal[:end])
        below = [row for row in candidates if row >= end]
        matching = [row for row in below if _summarizes(cells[row], cells[samples], numbers[samples], stands_out[row])]
        if end in matching and all(row in below or not _has_numbers(numbers[row]) for row in range(end, len(cells))):
            found.update(matching)
            break
    return sorted(found)


def _captions(cells: Array) -> tuple[Array, Array]:
    """Mark the rows that have a word for a sum, and those that alone in their column have a word for any summary."""
    has_sum_caption = np.zeros(len(cells), bool)
    stands_out = np.zeros(len(cells), bool)
    for column in cells.T.tolist():
        counts = Counter(column)
        sums = {cell for cell in counts if _has_word(cell, _SUM)}
        # A word that other rows share, such as the grade "average", is an ordinary value.
        lone = {cell for cell, count in counts.items() if count == 1 and (cell in sums or _has_word(cell, _OTHER))}
        has_sum_caption |= [cell in sums for cell in column]
        stands_out |= [cell in lone for cell in column]
    return has_sum_caption, stands_out


def _subtotals(cells: Array, numbers: Array, has_caption: Array) -> Array:
    """Mark the rows that sum those since the previous such row."""
    found = np.zeros(len(cells), bool)
    start = 0
    for row in np.flatnonzero(has_caption).tolist():
        found[row] = _summarizes(cells[row], cells[start:row], numbers[start:row], may_average=False)
        start = row + 1
    # A lone sum in the middle of a table is a coincidence.
    return found if found[-LAST_ROWS:].any() else np.zeros_like(found)


def _summarizes(row: Array, cells: Array, numbers: Array, may_average: bool) -> bool:
    """Return whether most of the row's numbers are the sum, the count or the mean of their column."""
    if len(cells) < 2:
        return False
    compared = matched = 0
    is_telling = False
    for cell, written, column in zip(row.tolist(), cells.T, numbers.T, strict=True):
        is_known = ~np.isnan(column)
        readings = _readings(cell)
        if not is_known.any() or not readings:
            continue
        values = column[is_known]
        # A spreadsheet adds up its numbers before it rounds them for printing.
        rounding = min(map(_half_unit, written[is_known][:100].tolist()))
        slack = rounding * math.sqrt(2 * len(values)) if rounding < 0.5 else 0
        is_sum = _prints(readings, values.sum(), slack) or _prints(readings, len(values))
        is_mean = bool(may_average) and _prints(readings, values.mean())
        compared += 1
        matched += is_sum or is_mean
        # Half of all samples have the rounded mean of a column of 0 and 1.
        is_precise = 5 * _half_unit(readings[0]) <= values.std()
        is_telling |= bool((is_sum and values.any()) or (is_mean and is_precise))
    return 2 * matched > compared and (is_telling or matched >= _ENOUGH_COINCIDENCES)


def _prints(readings: Sequence[str], value: float, slack: float = 0) -> bool:
    """Return whether one of the readings is the value, at its printed precision."""
    tolerance = slack + 1e-6 * abs(value)
    return any(abs(as_number(reading) - value) <= _half_unit(reading) + tolerance for reading in readings)


def _readings(cell: str) -> list[str]:
    """Return the numbers that a cell may mean. A sum often has thousands marks where its terms have none."""
    readings = [cell]
    if grouped := _THOUSANDS.fullmatch(cell.strip()):
        readings.append(cell.replace(grouped["mark"], ""))
    return [reading for reading in readings if not math.isnan(as_number(reading))]


def _half_unit(number: str) -> float:
    """Return half a unit of the last printed digit."""
    exponent = Decimal(number.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")).as_tuple().exponent
    return 0.5 * 10.0 ** min(int(exponent), 300)


def _has_numbers(row: Array) -> bool:
    return not np.isnan(row).all()


def _has_word(cell: str, words: re.Pattern[str]) -> bool:
    is_short = len(cell) <= _LONGEST_CAPTION and len(cell.split()) <= _MOST_WORDS
    return is_short and bool(words.search(cell.casefold().replace("_", " ")))


def _lacks_label(row: Sequence[str], labels: Collection[int]) -> bool:
    return bool(labels) and all(place >= len(row) or marks_no_answer(row[place]) for place in labels)
