"""`cohort.kind = "buffered"`: asynchronous rounds."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.fields import Clients, NonNegative, setting
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.policy import Knowledge, Policy
from mpifed.schedule.recruiter import Recruiter
from mpifed.schedule.timeline import Timeline

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_MAX_DROPS_IN_A_ROW = 5_000


class Buffered(Policy):
    """FedBuff: `concurrency` clients train at once, and a round closes when `buffer` updates have arrived.

    A place that falls free goes to an idle client, drawn uniformly. An update that is k server steps stale has its
    coefficient multiplied by (1 + k)^-staleness_power.

    Nguyen et al., 2022, "Federated Learning with Buffered Asynchronous Aggregation".
    """

    class Settings(CohortSettings):
        concurrency: Clients = setting("Clients training at once")
        buffer: Clients = setting("Updates that end a round")
        staleness_power: NonNegative = setting("An update counts (1 + staleness) to the minus this", 0.5)
        traits = (Trait.ASYNCHRONOUS,)

        def problems(self, experiment: "Sections") -> Iterator[str]:
            if self.buffer > self.concurrency:
                yield f"cohort.buffer is {self.buffer}, more than cohort.concurrency, {self.concurrency}. Lower it."

        def updates_a_round(self, clients: int) -> float:
            return self.buffer

    settings: Settings

    def __post_init__(self) -> None:
        self.population.check_size("cohort.concurrency", self.settings.concurrency)

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        buffer = self.settings.buffer
        concurrency = self.settings.concurrency
        timeline = Timeline(self, after, most_arrivals=buffer)
        recruiter = Recruiter(self, timeline)
        arrivals = 0
        drops_in_a_row = 0
        while arrivals < buffer:
            ended = timeline.collect()
            if ended is None:
                if drops_in_a_row > _MAX_DROPS_IN_A_ROW + concurrency:
                    raise _never_fills(timeline.round, drops_in_a_row)
                recruiter.fill_places(concurrency)
                has_free_places = timeline.jobs_in_flight < concurrency
                timeline.wait(until=timeline.next_online() if has_free_places else np.inf)
            elif ended.has_arrived:
                arrivals += 1
                drops_in_a_row = 0
            else:
                drops_in_a_row += 1
        return timeline.close()

    def factors(self, plan: RoundPlan) -> Array:
        staleness = plan.end.round - plan.used["started"]
        return np.asarray((1.0 + staleness) ** -self.settings.staleness_power)


def _never_fills(round_number: int, drops: int) -> BadInput:
    return BadInput(
        f"In round {round_number}, {drops:,} clients in a row dropped out, so the buffer never fills. "
        "Shorten the work, lower clock.dropout or lengthen clock.availability."
    )
