"""Telling dates from the measurements and the categories in a table."""

import re
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from mpifed.data.spelling import words_of
from mpifed.data.tables.identifiers import known_values
from mpifed.formats.numbers import marks_a_gap
from mpifed.ragged import Array

# These match a name's words, joined by spaces.
_TIME = re.compile(r"(.* )?(date|datetime|time|timestamp|ts|created|dob)( .*)?|.* at( utc| ms)?")
_DAY = re.compile(r"(.* )?day( .*)?")
_AMOUNT = re.compile(r"(.* )?(per|to date|bytes|bits|count|total|sum|avg|mean|revenue|sales|volume)( .*)?")
_DURATION = re.compile(r"(.* )?(elapsed|duration|latency|cpu|gpu|wall|exec|execution|run|response|wait|idle)( .*)?")
_SURE_TIME = re.compile(r"(.* )?((?<!to )date|datetime|timestamp)|day")

_MONTH = (
    r"(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|ju(ne?|ly?|[nl]i)|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)\.?"
)
_TO_12 = r"(0?[1-9]|1[0-2])"
_TO_31 = r"(0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    r"((1[6-9]|2[01])\d\d([-/.]\d\d?[-/.]\d\d?|[-/](0[1-9]|1[0-2])|年.*)"
    rf"|({_TO_12}[-/]{_TO_31}|{_TO_31}[-/]{_TO_12})[-/](\d\d){{1,2}}"
    r"|[0-3]?\d\. ?[01]?\d\. ?\d{4}|[0-3]\d\.[01]\d\.\d\d"
    rf"|([a-z]{{3,9}},? )?(\d\d?[-. ]*{_MONTH}[-, ]*|{_MONTH} \d\d?(st|nd|rd|th)?,? )\d\d(\d\d)?|{_MONTH}[- ]\d{{4}})"
    r"([t ,:].*)?",
    re.IGNORECASE,
)
_SEASON = re.compile(r"(\d{4})[-/](\d\d)")
_TEXTS_TO_JUDGE_BY = 1000
_SECONDS_BETWEEN_ZONES = 900
_SECONDS_IN_THREE_YEARS = 9.5e7
_UNIX_TIME_OF_1900 = -2.21e9
_UNIX_TIME_OF_1990 = 6.3e8
_UNIX_TIME_OF_2040 = 2.2e9
_TICKS_IN_A_SECOND = (1, 1e3, 1e6, 1e9)


def holds_dates(portions: Sequence[Array]) -> bool:
    """Tell whether most of a column's different texts are dates."""
    texts = chain.from_iterable(portion.ravel().tolist() for portion in portions if portion.dtype.kind == "U")
    distinct = islice(dict.fromkeys(texts), _TEXTS_TO_JUDGE_BY)
    known = [cell.strip() for cell in distinct if not marks_a_gap(cell)]
    dates = [cell for cell in known if _DATE.fullmatch(cell)]
    return 2 * len(dates) > len(known) and not all(map(_is_season, dates))


def holds_numbered_dates(name: str, portions: Sequence[Array]) -> bool:
    """Tell whether a column that is named for a time holds numbers like 20200131, or Unix time in any of its units."""
    words = " ".join(words_of(name))
    if not (_TIME.fullmatch(words) or _DAY.fullmatch(words)) or any(portion.ndim > 1 for portion in portions):
        return False
    values = known_values(portions)
    if values.dtype.kind != "f" or not len(values):
        return False
    if _are_calendar_days(values):
        return True
    # Any large quantity could be Unix time, so here the name counts for more.
    return _is_named_for_a_moment(words) and _are_unix_times(values)


def may_hold_dates_of_pandas(name: str, portions: Sequence[Array]) -> bool:
    """Tell whether a column of any name holds numbers such as pandas' `to_json` writes for dates."""
    if any(portion.ndim > 1 for portion in portions):
        return False
    values = known_values(portions)
    if values.dtype.kind != "f" or not len(values) or (values % 1).any():
        return False
    if _are_midnights(values):
        return True

    words = " ".join(words_of(name))
    is_named_for_a_moment = _is_named_for_a_moment(words)
    if _AMOUNT.fullmatch(words) and not is_named_for_a_moment:
        return False
    seconds = values / 1000
    if _lie_mostly_within(seconds, _UNIX_TIME_OF_1990, _UNIX_TIME_OF_2040):
        return True
    # Most large numbers are in the range of earlier dates, so those need a further sign.
    are_whole_seconds = not (seconds % 1).any() and bool((seconds % 100).any())
    are_in_range = _lie_mostly_within(seconds, _UNIX_TIME_OF_1900, _UNIX_TIME_OF_2040) and _are_far_from_1970(seconds)
    return are_in_range and (is_named_for_a_moment or are_whole_seconds)


def _is_named_for_a_moment(words: str) -> bool:
    is_quantity = _AMOUNT.fullmatch(words) or _DURATION.fullmatch(words)
    return bool(_SURE_TIME.fullmatch(words) or (_TIME.fullmatch(words) and not is_quantity))


def _are_midnights(values: Array) -> bool:
    """Tell whether all values start a day in some time zone."""
    units = [ticks for ticks in _TICKS_IN_A_SECOND if not (values % (_SECONDS_BETWEEN_ZONES * ticks)).any()]
    # Only the finest unit counts, or a few days in milliseconds would pass for decades in seconds.
    return bool(units) and _are_far_from_1970(values / max(units))


def _are_far_from_1970(seconds: Array) -> bool:
    """Nearer ones are more likely lengths of time, or any other small numbers."""
    return bool(np.median(np.abs(seconds)) > _SECONDS_IN_THREE_YEARS)


def _lie_mostly_within(values: Array, low: float, high: float) -> bool:
    """A few may be placeholders, such as 0 or the year 9999."""
    return bool(np.mean((low < values) & (values < high)) >= 0.9)


def _is_season(cell: str) -> bool:
    """Tell whether a cell names two years that follow each other, as 2009-10 does for a school year."""
    years = _SEASON.fullmatch(cell)
    return years is not None and (int(years[1]) + 1) % 100 == int(years[2])


def _are_calendar_days(values: Array) -> bool:
    year = values // 10_000
    month = values // 100 % 100
    day = values % 100
    return bool(((year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def _are_unix_times(values: Array) -> bool:
    return any(
        _UNIX_TIME_OF_1990 * ticks < values.min() and values.max() < _UNIX_TIME_OF_2040 * ticks
        for ticks in _TICKS_IN_A_SECOND
    )
