"""`cohort.kind = "weighted"`."""

from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import Clients, setting
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy


class WeightedCohort(SynchronousPolicy):
    """Draws `size` times with replacement, client i with the chance P_i.

    A client that is drawn k times trains once and weighs k / size, so the round's update is unbiased.
    """

    class Settings(CohortSettings):
        size: Clients = setting("Draws each round, with replacement, by the clients' weights")

        def updates_a_round(self, clients: int) -> float:
            return self.size

        def chances_of_being_drawn(self, shares: Array) -> Array:
            chances_of_being_missed: Array = (1 - shares) ** self.size
            return 1 - chances_of_being_missed

    settings: Settings

    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        return self.population.draw_weighted(key, self.settings.size, moment)

    def shares(self, plan: RoundPlan) -> Array:
        return plan.used["draws"]
