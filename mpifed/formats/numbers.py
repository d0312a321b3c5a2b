"""Numbers as people type them. Decimal commas are read where they cannot be thousands separators."""

import math
import re
from collections.abc import Callable

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array

_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_AMOUNT = re.compile(
    r"[(+-]?[$€£¥₹]? ?-?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?(\s?[%$€£¥₹]|\s[^\W\d]\S{0,7}|[kKM])?[)-]?"
)
_GAPS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "none", "?", "-", "inf", "-inf"}


def marks_a_gap(word: str) -> bool:
    """Return whether a word stands for a missing number, as `NA` and `?` do."""
    return word.strip().casefold() in _GAPS


def marks_no_answer(word: str) -> bool:
    """Return whether a word stands for a missing category. `none` does not, since it goes with mild and severe."""
    is_sodium = word.strip() == "Na"
    return marks_a_gap(word) and not is_sodium and word.strip().casefold() not in ("none", "-", "inf", "-inf")


def is_amount(cell: str) -> bool:
    """Return whether a cell is a number, perhaps with thousands marks, a currency or a unit, as `12 kg` is."""
    return bool(_AMOUNT.fullmatch(_plain(cell)))


def as_number(cell: str) -> float:
    """Return the finite number in a cell, with either decimal mark, or NaN if it holds anything else."""
    cell = _plain(cell)
    try:
        value = float(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in cell else math.nan


def plain_numbers(cells: list[str]) -> Array | None:
    """Convert all cells at once if they are finite numbers without a decimal comma. It is quicker than `as_number`."""
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        return None
    # Python reads 1_000 as a number, which nobody means.
    return values if np.isfinite(values).all() and "_" not in "".join(cells) else None


class NumberReader:
    """Converts the cells of one file, which must agree on their decimal mark."""

    def __init__(self, error: Callable[[int, str], BadInput]) -> None:
        self._error = error
        self._first_seen: dict[str, tuple[int, str]] = {}

    def read(self, cells: Array, places: Array) -> Array:
        """Return the numbers in a matrix of text, with NaN for other cells. Messages name its rows by `places`."""
        flat: list[str] = cells.ravel().tolist()
        self._note_decimal_marks(flat, places, width=cells.shape[1])
        values = plain_numbers(flat)
        if values is None:
            values = np.array([as_number(cell) for cell in flat], np.float64)
        return values.reshape(cells.shape)

    def _note_decimal_marks(self, cells: list[str], places: Array, width: int) -> None:
        joined = "".join(cells)
        has_commas = "," in joined
        has_first_point = "." in joined and "point" not in self._first_seen
        if not (has_commas or has_first_point):
            return
        for number, cell in enumerate(cells):
            if mark := _decimal_mark(cell):
                self._first_seen.setdefault(mark, (int(places[number // width]), cell.strip()))
                if not has_commas:
                    return

    def check_decimal_marks(self) -> None:
        """Refuse a file whose commas may mark thousands, or that has both decimal marks."""
        seen = self._first_seen
        if "doubtful comma" in seen and "comma" not in seen:
            place, cell = seen["doubtful comma"]
            raise self._error(
                place, f"{cell!r} may be a decimal or thousands. Use decimal points and no thousands marks."
            )
        if "comma" in seen and "point" in seen:
            place, cell = seen["comma"]
            _, other = seen["point"]
            raise self._error(place, f"{cell!r} has a comma, but {other!r} has a point. Use only points.")


def _decimal_mark(cell: str) -> str | None:
    cell = _plain(cell)
    if _DECIMAL_COMMA.fullmatch(cell):
        return "doubtful comma" if _MAYBE_THOUSANDS.fullmatch(cell) else "comma"
    return "point" if "." in cell else None


def _plain(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")
