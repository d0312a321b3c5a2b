"""`cohort.kind = "buffered"`: asynchronous rounds of a fixed number of updates."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mpifed.experiment.fields import Clients, setting
from mpifed.experiment.staleness import AsynchronousSettings
from mpifed.schedule.asynchronous import AsynchronousPolicy
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.pool import pool_round
from mpifed.schedule.pool_rules import PoolRules

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class Buffered(AsynchronousPolicy):
    """FedBuff: `concurrency` clients train at once, and a round closes when `buffer` updates have arrived.

    A place that falls free goes to an idle client, drawn uniformly.

    Nguyen et al., 2022, "Federated Learning with Buffered Asynchronous Aggregation".
    """

    class Settings(AsynchronousSettings):
        concurrency: Clients = setting("Clients training at once")
        buffer: Clients = setting("Updates that end a round")

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self.buffer > self.concurrency:
                yield f"cohort.buffer is {self.buffer}, more than cohort.concurrency, {self.concurrency}. Lower it."

        def updates_a_round(self, clients: int) -> float:
            return self.buffer

    settings: Settings

    def __post_init__(self) -> None:
        self.population.check_size("cohort.concurrency", self.settings.concurrency)

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        return pool_round(self, after, PoolRules(self.settings.concurrency, buffer=self.settings.buffer))
