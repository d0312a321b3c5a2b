"""FedAsync: each model is mixed into the global one as it arrives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.algorithms.normalized_averaging import PopulationNormalizedSettings
from mpifed.errors import BadInput
from mpifed.experiment.fields import UserCode, setting

if TYPE_CHECKING:
    from mpifed.algorithms.delivery import Delivery
    from mpifed.experiment.sections import Sections
    from mpifed.ragged import Array

_ONE_AT_A_TIME = "FedAsync mixes in one model at a time"


class FedAsync(Algorithm):
    """The server mixes a client's trained model y into its own, with a weight that falls with the staleness k.

        x = (1 - w) x + w y, where w = mixing f(k)

    The factor f is the cohort's. Once k > 0 this differs from adding w Delta, as FedBuff does: it also draws x back
    towards the model that the client downloaded. Buffers, such as BatchNorm's statistics, are mixed by w too.

    Xie, Koyejo and Gupta, 2019, "Asynchronous Federated Optimization".
    """

    class Settings(PopulationNormalizedSettings):
        mixing: Annotated[float, Field(gt=0, le=1)] = setting("Weight of a model that is not stale", 0.9)

        def problems(self, experiment: Sections) -> Iterator[str]:
            # What a user's policy does shows only as it runs.
            if getattr(experiment.cohort, "buffer", None) != 1 and not isinstance(experiment.cohort, UserCode):
                yield f"{_ONE_AT_A_TIME}. Set cohort.kind = buffered and cohort.buffer = 1."

    settings: Settings
    asynchronous = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.buffer_mixing = settings.mixing

    def coefficients(self, cohort: Cohort) -> Array:
        if len(cohort.clients) > 1:
            raise BadInput(f"{_ONE_AT_A_TIME}, and a round has {len(cohort.clients)}. Close a round at each arrival.")
        return self.settings.mixing * self.settings.scales(cohort)

    def receive(self, delivery: Delivery) -> Update:
        # The coefficient includes the scale, which is for Delta alone.
        scales = delivery.column(self.settings.scales(delivery.cohort))
        return Update(delivery.delta + (delivery.start - delivery.parameters) / scales)
