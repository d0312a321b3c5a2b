"""Numbers as people type them. Decimal commas are read where they cannot be thousands separators."""

import contextlib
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
    return word.strip().casefold() in _GAPS


def marks_no_answer(word: str) -> bool:
    """Like `marks_a_gap`, but without the words that may be answers, as in none, mild and severe."""
    is_sodium = word.strip() == "Na"
    return marks_a_gap(word) and not is_sodium and word.strip().casefold() not in ("none", "-", "inf", "-inf")


def is_amount(cell: str) -> bool:
    """Whether it is a number, perhaps with thousands marks, a currency or a unit, as in `$1,200` or `12 kg`."""
    return bool(_AMOUNT.fullmatch(_plain(cell)))


def as_number(cell: str) -> float:
    """The finite number in a cell, with either decimal mark, or NaN if it holds anything else."""
    cell = _plain(cell)
    try:
        value = float(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in cell else math.nan


def plain_numbers(cells: list[str]) -> Array | None:
    """Much quicker than `as_number`, if all cells are finite numbers without a decimal comma."""
    with contextlib.suppress(ValueError):
        if np.isfinite(values := np.array(cells, np.float64)).all() and "_" not in "".join(cells):
            return values
    return None


class NumberReader:
    """For all cells of one file, which must agree on their decimal mark."""

    def __init__(self, error: Callable[[int, str], BadInput]) -> None:
        self._error = error
        self._first_seen: dict[str, tuple[int, str]] = {}

    def read(self, cells: Array, places: Array) -> Array:
        """`as_number` for a matrix of text. `places` are what `error` calls its rows."""
        flat: list[str] = cells.ravel().tolist()
        joined = "".join(flat)
        has_commas = "," in joined
        if has_commas or ("." in joined and "point" not in self._first_seen):
            for number, cell in enumerate(flat):
                if mark := _decimal_mark(cell):
                    self._first_seen.setdefault(mark, (int(places[number // cells.shape[1]]), cell.strip()))
                    if not has_commas:
                        break
        if (values := plain_numbers(flat)) is not None:
            return values.reshape(cells.shape)
        return np.array([as_number(cell) for cell in flat], np.float64).reshape(cells.shape)

    def check_decimal_marks(self) -> None:
        seen = self._first_seen
        if "doubtful comma" in seen and "comma" not in seen:
            place, cell = seen["doubtful comma"]
            raise self._error(
                place, f"{cell!r} may be a decimal or thousands. Use decimal points and no thousands marks."
            )
        if "comma" in seen and "point" in seen:
            (place, cell), (_, other) = seen["comma"], seen["point"]
            raise self._error(place, f"{cell!r} has a comma, but {other!r} has a point. Use only points.")


def _decimal_mark(cell: str) -> str | None:
    if _DECIMAL_COMMA.fullmatch(cell := _plain(cell)):
        return "doubtful comma" if _MAYBE_THOUSANDS.fullmatch(cell) else "comma"
    return "point" if "." in cell else None


def _plain(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")
