"""The `[cohort]` section."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from mpifed.experiment.fields import (
    Clients,
    Count,
    NonNegative,
    Section,
    UserCode,
    setting,
)
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class _Cohort(Section):
    min_separation: Count | None = setting("A client that was used is not drawn for this many rounds", None)

    def updates_a_round(self, clients: int) -> float:
        """If nobody drops out."""
        return clients

    @property
    def sampling_rate(self) -> float | None:
        return None


class Everyone(_Cohort):
    kind: Literal["all"]


class _Drawn(_Cohort):
    size: Clients

    def updates_a_round(self, clients: int) -> float:
        return self.size


class UniformCohort(_Drawn):
    kind: Literal["uniform"]
    size: Clients = setting("Clients drawn each round, without replacement")
    keep: Clients | None = setting("Use only this many first arrivals", None)
    renormalize: bool = setting("Scale the weights of the updates used to sum to 1", True)
    traits = (Trait.KEEPS_SAMPLE_WEIGHTS.where("renormalize", False),)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if (self.keep or 0) > self.size:
            yield f"cohort.keep is {self.keep}, more than cohort.size, {self.size}. Lower it."

    def updates_a_round(self, clients: int) -> float:
        return self.keep or self.size


class WeightedCohort(_Drawn):
    kind: Literal["weighted"]
    size: Clients = setting("Draws each round, with replacement, by the clients' weights")


class PoissonCohort(_Cohort):
    kind: Literal["poisson"]
    rate: Annotated[float, Field(gt=0, le=1)] = setting("Each client's chance of being drawn")

    def updates_a_round(self, clients: int) -> float:
        return self.rate * clients

    @property
    def sampling_rate(self) -> float:
        return self.rate


class PowerOfChoice(_Drawn):
    traits = (Trait.CHOOSES_BY_TRAINING, Trait.MEASURES_GLOBAL_LOSS)
    kind: Literal["power_of_choice"]
    size: Clients = setting("The candidates with the highest loss that train")
    candidates: Clients = setting("Clients drawn by their weights, whose loss is measured")

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.size > self.candidates:
            yield f"cohort.size is {self.size}, more than cohort.candidates, {self.candidates}. Lower it."


class UserCohort(_Cohort, UserCode):
    traits = (Trait.CHOOSES_BY_TRAINING,)
    kind: Literal["python"]


class Buffered(_Cohort):
    kind: Literal["buffered"]
    concurrency: Clients = setting("Clients training at once")
    buffer: Clients = setting("Updates that end a round")
    staleness_power: NonNegative = setting("An update counts (1 + staleness) to the minus this", 0.5)
    traits = (Trait.ASYNCHRONOUS,)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.buffer > self.concurrency:
            yield f"cohort.buffer is {self.buffer}, more than cohort.concurrency, {self.concurrency}. Lower it."

    def updates_a_round(self, clients: int) -> float:
        return self.buffer


CohortSettings = Everyone | UniformCohort | WeightedCohort | Buffered | PoissonCohort | PowerOfChoice | UserCohort
