"""Building the policy that an experiment asks for, and running it without training."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mpifed.errors import BadInput
from mpifed.experiment import registry
from mpifed.experiment.cohort import CohortSettings
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.randomness import derive, uniform
from mpifed.schedule.devices.availability import AlwaysOnline, Availability
from mpifed.schedule.devices.availability_file import read_availability
from mpifed.schedule.devices.drawing import draw_speeds
from mpifed.schedule.devices.speeds import Speeds
from mpifed.schedule.jobs import ClockState, History, RoundPlan
from mpifed.schedule.levels import LevelledWorkload, LevelOffer
from mpifed.schedule.policy import Knowledge, Policy
from mpifed.schedule.population import Population
from mpifed.schedule.priced_workload import PricedWorkload, Pricing
from mpifed.schedule.quorum import check_quorum
from mpifed.schedule.work.rule import Costs, WorkRule
from mpifed.schedule.workload import Workload


class Devices(NamedTuple):
    """What `[clock]` and its files say of the clients. One rank reads it for all."""

    speeds: Speeds
    availability: Availability

    @classmethod
    def read(cls, experiment: Experiment, clients: int) -> "Devices":
        path = experiment.clock.availability
        availability = read_availability(path, clients) if path else AlwaysOnline()
        return cls(draw_speeds(experiment.clock, clients, experiment.seed), availability)


def with_cohort_traits(experiment: Experiment) -> Experiment:
    """Return the experiment with the traits that only the cohort's code shows, or raise BadInput if they conflict."""
    cohort = experiment.cohort.with_code_loaded()
    if cohort is not experiment.cohort:
        experiment = experiment.model_copy(update={"cohort": cohort})
        experiment.check_together()
    return experiment


def make_schedule(
    experiment: Experiment,
    samples: Array,
    shares: Array,
    costs: Costs,
    devices: Devices,
    pricing: Pricing | None = None,
    offer: LevelOffer | None = None,
) -> Policy:
    """Return the experiment's policy, for clients with those counts of training samples and shares of the objective."""
    speeds = devices.speeds
    if experiment.has(Trait.TRAINS_ALONE):  # there is no transfer to wait for
        speeds = speeds.without_latency()
    rule_class: type[WorkRule] = registry.part("work", experiment.work.kind)
    # A rule refuses a limit that no job can meet, and a priced job may send less than the usual one.
    least_costs = replace(costs, bytes_down=0, bytes_up=0) if pricing else costs
    if offer:
        least_costs = offer.costs(costs, levels=-1)
    rule = rule_class(experiment.work, samples, experiment.local.batch_size, least_costs, speeds)
    workload = Workload(rule, costs, speeds, experiment.seed)
    if pricing:
        workload = PricedWorkload(rule, costs, speeds, experiment.seed, pricing)
    if offer:
        workload = LevelledWorkload(rule, costs, speeds, experiment.seed, offer)

    population = Population(shares, devices.availability)
    check_population(experiment.cohort, population)
    policy_class: type[Policy] = registry.part("cohort", experiment.cohort.kind)
    return policy_class(experiment.cohort, population, workload, experiment.seed, experiment.all_causes())


def planned_rounds(policy: Policy, rounds: int) -> Iterator[RoundPlan]:
    """Yield the plans of the first rounds. Nothing is trained, so a policy that looks at losses gets random ones."""
    clock = ClockState()
    history: History = {}

    def random_losses(clients: Array) -> Array:
        return uniform(derive(clock.round, clients))

    for _ in range(rounds):
        plan = policy.next_round(clock, Knowledge(history, random_losses))
        history = policy.remember(history, plan, random_losses(plan.used["client"]))
        clock = plan.end
        yield plan


def check_population(cohort: CohortSettings, population: Population) -> None:
    """Refuse the keys that every cohort has, if they ask for more clients than there are."""
    _check_separation(cohort, len(population.members))
    check_quorum(cohort, population)


def _check_separation(cohort: CohortSettings, members: int) -> None:
    """Refuse a rest so long that too few clients would be left to fill a round."""
    if not cohort.min_separation:
        return
    size = cohort.updates_a_round(members)
    needed = cohort.min_separation * size
    if members < needed - 1e-9:
        raise BadInput(
            f"cohort.min_separation = {cohort.min_separation} with {size:g} clients a round needs "
            f"{needed:g} clients, and {members} have samples. Lower it, or the cohort's size."
        )
