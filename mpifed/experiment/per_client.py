"""Settings that may differ between clients: a number, a list with one a client, or a table to draw from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_STEPS, NonNegative, Positive, Section, Steps, setting
from mpifed.experiment.mistakes import checked_kind, checked_table

MAX_SPREAD = 10
Spread = Annotated[float, Field(ge=0, le=MAX_SPREAD)]
_OVERFLOWING = 1e300


class Lognormal(Section):
    """median x exp(sigma x a standard normal)."""

    kind: Literal["lognormal"]
    median: Positive = setting("Median")
    sigma: Spread = setting("Standard deviation of the logarithm")


class Uniform(Section):
    """Any value from `low` to `high`, all equally likely."""

    kind: Literal["uniform"]
    low: NonNegative = setting("Smallest value")
    high: Positive = setting("Largest value")


class Exponential(Section):
    """shift - mean x log(u), for a uniform u between 0 and 1."""

    kind: Literal["exponential"]
    mean: Positive = setting("Mean before the shift")
    shift: NonNegative = setting("Added to each value", 0.0)


class Pareto(Section):
    """scale x u^(-1 / shape), for a uniform u between 0 and 1."""

    kind: Literal["pareto"]
    scale: Positive = setting("Smallest value")
    shape: Annotated[float, Field(ge=0.1)] = setting("Tail index; smaller is heavier")


DISTRIBUTIONS: dict[str, type[Section]] = {
    "lognormal": Lognormal,
    "uniform": Uniform,
    "exponential": Exponential,
    "pareto": Pareto,
}
PerClient = float | list[float] | Lognormal | Uniform | Exponential | Pareto


class Range(Section):
    """The whole numbers from `low` to `high`, both included. Each job draws one."""

    low: Steps = setting("Smallest whole number drawn")
    high: Steps = setting("Largest whole number drawn")


def check_one_a_client(key: str, value: object, clients: int) -> None:
    """Refuse a list of the wrong length. That must wait for the data, which says how many clients there are."""
    if isinstance(value, list) and len(value) != clients:
        raise BadInput(f"{key} lists {len(value)} values for {clients} clients. Give one a client.")


@dataclass(frozen=True)
class _Forms:
    """The forms that a key admits. Checking them by hand gives one message, where pydantic gives one for each form."""

    section: str
    number: str
    """How a message describes one valid number."""
    takes_range: bool = False
    """Whether its table is a `Range`, and not a distribution."""
    is_whole: bool = False
    may_be_zero: bool = False

    def checked(self, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, Mapping | Section):
            return self._checked_table(f"{self.section}.{info.field_name}", value)
        numbers = value if isinstance(value, list) else [value]
        if not numbers or not all(map(self._admits, numbers)):
            table = "{ low, high }" if self.takes_range else "a distribution"
            raise ValueError(f"should be {self.number}, a list with one a client, or {table}")
        return value

    def _checked_table(self, key: str, value: Any) -> Section:
        table = checked_table(key, Range, value) if self.takes_range else checked_kind(key, DISTRIBUTIONS, value)
        if isinstance(table, Range | Uniform) and table.low > table.high:
            raise BadInput(f"{key}.low is above {key}.high. Swap them.")
        return table

    def _admits(self, number: Any) -> bool:
        types = (int,) if self.is_whole else (int, float)
        if type(number) not in types:  # isinstance would let `true` pass for 1
            return False
        if number == 0:
            return self.may_be_zero
        largest = MAX_STEPS if self.is_whole else math.inf
        return bool(0 < number <= largest and number < _OVERFLOWING)


POSITIVE_PER_CLIENT = BeforeValidator(_Forms("clock", "a positive number").checked)
NON_NEGATIVE_PER_CLIENT = BeforeValidator(_Forms("clock", "a number", may_be_zero=True).checked)
ANY_AMOUNT = BeforeValidator(_Forms("work", "a positive number", takes_range=True).checked)
WHOLE_AMOUNT = BeforeValidator(
    _Forms("work", f"a whole number from 1 to {MAX_STEPS:,}", takes_range=True, is_whole=True).checked
)
