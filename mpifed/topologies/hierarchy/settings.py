"""The keys of a hierarchy."""

from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from mpifed.experiment.fields import Clients, NonNegative, Positive, WholeNumber, setting
from mpifed.experiment.topology import TopologySettings
from mpifed.experiment.traits import Trait

_MOST_EDGE_ROUNDS = 10_000


def _or_else(rule: str) -> WrapValidator:
    """Return a validator that gives one message, where pydantic gives one for each form of the value."""

    def checked(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"should be {rule}") from None

    return WrapValidator(checked)


_Edges = Annotated[Clients | list[WholeNumber], _or_else("a count from 1, or a list with each client's edge from 0")]
_Rates = Annotated[Positive | list[Positive] | None, _or_else("a positive number, or a list with one an edge")]
_Seconds = Annotated[NonNegative | list[NonNegative], _or_else("a number from 0, or a list with one an edge")]


class HierarchySettings(TopologySettings):
    edges: _Edges = setting("A count, for equal runs of consecutive clients, or a list with each client's edge")
    edge_rounds: Annotated[int, Field(ge=1, le=_MOST_EDGE_ROUNDS)] = setting("An edge's rounds in each of the cloud", 1)
    uplink_mbps: _Rates = setting("From an edge to the cloud: a number, or a list with one an edge", None)
    downlink_mbps: _Rates = setting("From the cloud to an edge, likewise", None)
    latency_seconds: _Seconds = setting("Added to each of those transfers, likewise", 0.0)
    traits = (Trait.HAS_EDGES, Trait.NO_SINGLE_SERVER, Trait.NEEDS_SYNCHRONY)
