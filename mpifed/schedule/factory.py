"""The schedule that an experiment asks for."""

from collections.abc import Iterator

from mpifed.experiment.schema import Experiment
from mpifed.experiment.timing import Buffered
from mpifed.ragged import Array
from mpifed.schedule.availability import AlwaysOnline, Availability
from mpifed.schedule.buffered import BufferedSchedule
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.population import Population
from mpifed.schedule.selectors import make_selector
from mpifed.schedule.synchronous import SynchronousSchedule
from mpifed.schedule.work import Costs, Workload

Schedule = SynchronousSchedule | BufferedSchedule


def make_schedule(experiment: Experiment, samples: Array, shares: Array, costs: Costs) -> Schedule:
    path = experiment.clock.availability
    population = Population(shares, Availability(path, len(samples)) if path else AlwaysOnline())
    workload = Workload(experiment, samples, costs)
    if isinstance(experiment.cohort, Buffered):
        return BufferedSchedule(experiment.cohort, experiment.seed, population, workload)
    return SynchronousSchedule(experiment, make_selector(experiment.cohort, population), workload)


def planned_rounds(schedule: Schedule, rounds: int) -> Iterator[RoundPlan]:
    """With no history, since nothing is trained."""
    clock = ClockState()
    for _ in range(rounds):
        plan = schedule.next_round(clock, {})
        clock = plan.end
        yield plan
