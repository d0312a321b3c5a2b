"""`cohort.kind = "poisson"`."""

from typing import Annotated

import numpy as np
from pydantic import Field

from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import setting
from mpifed.ragged import Array
from mpifed.randomness import derive, uniform
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.population import Moment
from mpifed.schedule.synchronous import SynchronousPolicy


class PoissonCohort(SynchronousPolicy):
    """Draws each online client independently with the chance `rate`, as privacy's amplification assumes."""

    class Settings(CohortSettings):
        rate: Annotated[float, Field(gt=0, le=1)] = setting("Each client's chance of being drawn")

        def updates_a_round(self, clients: int) -> float:
            return self.rate * clients

        @property
        def sampling_rate(self) -> float:
            return self.rate

    settings: Settings

    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        online = self.population.online(moment)
        is_drawn = uniform(derive(key, online)) < self.settings.rate
        return np.asarray(online[is_drawn])
