"""`cohort.kind = "periodic"`: asynchronous rounds of a fixed length."""

from mpifed.experiment.fields import Clients, Positive, setting
from mpifed.experiment.staleness import AsynchronousSettings
from mpifed.schedule.asynchronous import AsynchronousPolicy
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.policy import Knowledge
from mpifed.schedule.pool import pool_round
from mpifed.schedule.pool_rules import PoolRules


class Periodic(AsynchronousPolicy):
    """`concurrency` clients train at once, and a round closes every `seconds` with whatever has arrived.

    A place that falls free goes to an idle client, drawn uniformly. A job that is not done goes on into the next round.
    """

    class Settings(AsynchronousSettings):
        concurrency: Clients = setting("Clients training at once")
        seconds: Positive = setting("Simulated time from one server step to the next")

        def updates_a_round(self, clients: int) -> float:
            return self.concurrency  # if a job lasts a round. The true number follows from the clients' speeds.

    settings: Settings

    def __post_init__(self) -> None:
        self.population.check_size("cohort.concurrency", self.settings.concurrency)

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        deadline = (after.round + 1) * self.settings.seconds
        return pool_round(self, after, PoolRules(self.settings.concurrency, deadline=deadline))
