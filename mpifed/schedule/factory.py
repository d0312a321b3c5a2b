"""The schedule that an experiment asks for."""

from collections.abc import Iterator
from typing import NamedTuple

from mpifed.errors import BadInput
from mpifed.experiment import cohort as timing
from mpifed.experiment.schema import Experiment
from mpifed.ragged import Array
from mpifed.randomness import derive, uniform
from mpifed.schedule import informed, selectors
from mpifed.schedule.availability import AlwaysOnline, Availability
from mpifed.schedule.buffered import BufferedSchedule
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.population import Population
from mpifed.schedule.speeds import Speeds, draw_speeds
from mpifed.schedule.synchronous import SynchronousSchedule
from mpifed.schedule.work import Costs, Workload

Schedule = SynchronousSchedule | BufferedSchedule


class Devices(NamedTuple):
    """What `[clock]` and its files say of the clients."""

    speeds: Speeds
    availability: AlwaysOnline

    @classmethod
    def read(cls, experiment: Experiment, clients: int) -> "Devices":
        path = experiment.clock.availability
        availability = Availability(path, clients) if path else AlwaysOnline()
        return cls(draw_speeds(experiment.clock, clients, experiment.seed), availability)


def make_schedule(experiment: Experiment, samples: Array, shares: Array, costs: Costs, devices: Devices) -> Schedule:
    population, workload = (
        Population(shares, devices.availability),
        Workload(experiment, samples, costs, devices.speeds),
    )
    cohort, members = experiment.cohort, len(population.members)
    if cohort.min_separation and members < cohort.min_separation * (size := cohort.updates_a_round(members)) - 1e-9:
        raise BadInput(
            f"cohort.min_separation = {cohort.min_separation} with {size:g} clients a round needs "
            f"{cohort.min_separation * size:g} clients, and {members} have samples. Lower it, or the cohort's size."
        )
    if isinstance(cohort, timing.Buffered):
        return BufferedSchedule(cohort, experiment.seed, population, workload)
    return SynchronousSchedule(experiment, make_selector(experiment, population, samples), workload)


def make_selector(experiment: Experiment, population: Population, samples: Array) -> selectors.Selector:
    match cohort := experiment.cohort:
        case timing.UniformCohort():
            return selectors.UniformSelector(population, cohort)
        case timing.WeightedCohort():
            return selectors.WeightedSelector(population, cohort)
        case timing.PoissonCohort():
            return selectors.PoissonSelector(population, cohort.rate)
        case timing.PowerOfChoice():
            return informed.HighestLosses(population, cohort)
        case timing.UserCohort():
            return informed.UsersSelector(population, cohort, samples, experiment.seed)
    return selectors.Selector(population)


def planned_rounds(schedule: Schedule, rounds: int) -> Iterator[RoundPlan]:
    """Nothing is trained, so a selector gets random losses."""
    clock, history = ClockState(), selectors.NO_HISTORY

    def losses(clients: Array) -> Array:
        return uniform(derive(clock.round, clients))

    for _ in range(rounds):
        plan = schedule.next_round(clock, selectors.Knowledge(history, losses))
        history = schedule.selector.remember(history, plan, losses(plan.used["client"]))
        clock = plan.end
        yield plan
