"""Values for each client."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from mpifed.errors import BadInput
from mpifed.experiment.fields import (
    MAX_STEPS,
    NonNegative,
    Positive,
    Section,
    Steps,
    setting,
)
from mpifed.experiment.mistakes import checked_kind, checked_table

if TYPE_CHECKING:
    pass

MAX_SPREAD = 10
Spread = Annotated[float, Field(ge=0, le=MAX_SPREAD)]


class Lognormal(Section):
    kind: Literal["lognormal"]
    median: Positive = setting("Median")
    sigma: Spread = setting("Standard deviation of the logarithm")


class Uniform(Section):
    kind: Literal["uniform"]
    low: NonNegative = setting("Smallest value")
    high: Positive = setting("Largest value")


class Exponential(Section):
    kind: Literal["exponential"]
    mean: Positive = setting("Mean before the shift")
    shift: NonNegative = setting("Added to each value", 0.0)


class Pareto(Section):
    kind: Literal["pareto"]
    scale: Positive = setting("Smallest value")
    shape: Annotated[float, Field(ge=0.1)] = setting("Tail index; smaller is heavier")


Distribution = Lognormal | Uniform | Exponential | Pareto
DISTRIBUTIONS: dict[str, type[Section]] = {
    "lognormal": Lognormal,
    "uniform": Uniform,
    "exponential": Exponential,
    "pareto": Pareto,
}


class Range(Section):
    low: Steps = setting("Smallest whole number drawn")
    high: Steps = setting("Largest whole number drawn")


def _table(key: str, tables: tuple[type[Section], ...], value: Any) -> Any:
    return checked_table(key, Range, value) if tables == (Range,) else checked_kind(key, DISTRIBUTIONS, value)


def per_client(
    section: str, tables: tuple[type[Section], ...], *, whole: bool = False, zero: bool = False
) -> BeforeValidator:
    """Admit a number, a list of numbers, or one of `tables`."""
    types, largest = ((int,), MAX_STEPS) if whole else ((int, float), math.inf)
    number = f"a whole number from 1 to {MAX_STEPS:,}" if whole else f"a {'' if zero else 'positive '}number"
    table_name = "{ low, high }" if tables == (Range,) else "a distribution"

    def check(value: Any, info: ValidationInfo) -> Any:
        key = f"{section}.{info.field_name}"
        if isinstance(value, Mapping | Section):
            table = _table(key, tables, value)
            if isinstance(table, Range | Uniform) and table.low > table.high:
                raise BadInput(f"{key}.low is above {key}.high. Swap them.")
            return table
        for item in value if isinstance(value, list) and value else [value]:
            valid = type(item) in types and abs(item) < 1e300 and 0 <= item <= largest
            if not valid or not (item or zero):
                raise ValueError(f"should be {number}, a list with one a client, or {table_name}")
        return value

    return BeforeValidator(check)


PerClient = float | list[float] | Distribution
