"""`cohort.kind = "all"`."""

from mpifed.experiment.cohort import CohortSettings
from mpifed.ragged import Array
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy


class Everyone(SynchronousPolicy):
    """Every client who is online trains."""

    class Settings(CohortSettings):
        def updates_a_round(self, clients: int) -> float:
            return clients

        def chances_of_being_drawn(self, shares: Array) -> float:
            return 1.0

    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        return self.population.online(moment)
