"""`cohort.kind = "uniform"`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import Clients, setting
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class UniformCohort(SynchronousPolicy):
    """Draws `size` of the m clients uniformly, without replacement.

    Client i weighs P_i over the sum of the used clients' P. Without `renormalize` it weighs P_i m / size, which
    makes the round's update an unbiased estimate of everyone's.
    """

    class Settings(CohortSettings):
        size: Clients = setting("Clients drawn each round, without replacement")
        keep: Clients | None = setting("Use only this many first arrivals", None)
        renormalize: bool = setting("Scale the weights of the updates used to sum to 1", True)
        traits = (Trait.KEEPS_SAMPLE_WEIGHTS.where("renormalize", False),)

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self.keep and self.keep > self.size:
                yield f"cohort.keep is {self.keep}, more than cohort.size, {self.size}. Lower it."

        def updates_a_round(self, clients: int) -> float:
            return self.keep or self.size

        def chances_of_being_drawn(self, shares: Array) -> float:
            return self.size / int((shares > 0).sum())

    settings: Settings

    def __post_init__(self) -> None:
        self.population.check_size("cohort.size", self.settings.size)

    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        return self.population.draw_uniform(key, self.settings.size, moment)

    def arrivals_needed(self, round_number: int) -> int | None:
        return self.settings.keep

    def factors(self, plan: RoundPlan) -> float:
        if self.settings.renormalize:
            return 1.0
        # The weights have been divided by this sum.
        return float(self.shares(plan).sum() * len(self.population.members) / self.settings.size)
