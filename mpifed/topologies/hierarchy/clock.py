"""A round of the cloud on the simulated clock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from mpifed.errors import BadInput
from mpifed.randomness import Purpose, derive
from mpifed.schedule.factory import check_population
from mpifed.schedule.jobs import DROPPED, ClockState, RoundPlan, joined
from mpifed.schedule.policy import Knowledge, Policy
from mpifed.schedule.population import Population
from mpifed.topologies.hierarchy.edges import Edges


@dataclass(frozen=True)
class CloudPlan(RoundPlan):
    """The jobs of a cloud's round, sorted by edge round, then by edge, and then by client."""

    edge_rounds: Sequence[Sequence[RoundPlan]] = ()
    """For each edge round, the plan of each edge."""


class CloudPolicy(Policy):
    """Lets each edge download the model, run its rounds on its own clock, and upload. It waits for the last.

    An edge's rounds are those of the cohort's own policy, among the edge's clients.
    """

    def __init__(self, cohort: Policy, edges: Edges, edge_rounds: int) -> None:
        super().__init__(cohort.settings, cohort.population, cohort.workload, cohort.seed, cohort.causes)
        self.edge_policies = [_policy_within(cohort, edges, edge) for edge in range(edges.count)]
        self.model_bytes = float(cohort.workload.costs.bytes_down)
        """What an edge downloads, and what it uploads."""
        self._edges = edges
        self._edge_rounds = edge_rounds

    def next_round(self, after: ClockState, knowledge: Knowledge) -> CloudPlan:
        starts = after.time + self._edges.download_seconds(self.model_bytes)
        by_edge = [self._rounds_of(edge, start, after, knowledge) for edge, start in enumerate(starts.tolist())]
        last_plans = [plans[-1] for plans in by_edge]
        last_ends = np.array([plan.end.time for plan in last_plans])
        end = float((last_ends + self._edges.upload_seconds(self.model_bytes)).max())
        for plan in last_plans:
            plan.idle_seconds[plan.jobs["status"] != DROPPED] += end - plan.end.time

        edge_rounds = list(zip(*by_edge, strict=True))
        in_order = [plan for plans in edge_rounds for plan in plans]
        resting = np.concatenate([plan.end.resting for plan in last_plans])
        whole = side_by_side(in_order, ClockState(after.round + 1, end, resting=resting))
        return CloudPlan(whole.jobs, whole.idle_seconds, whole.end, edge_rounds=edge_rounds)

    def _rounds_of(self, edge: int, start: float, after: ClockState, knowledge: Knowledge) -> list[RoundPlan]:
        """Plan one edge's rounds. It counts them through the whole run, so each has its own random draws."""
        cloud_round = after.round + 1
        resting = after.resting[self._edges.of_client[after.resting_clients] == edge]
        clock = ClockState(after.round * self._edge_rounds, start, resting=resting)
        plans = []
        for _ in range(self._edge_rounds):
            with _naming(edge):
                plan = self.edge_policies[edge].next_round(clock, knowledge)
            clock = plan.end
            jobs = plan.jobs.copy()
            jobs["node"] = edge
            jobs["started"] = cloud_round  # which gives the learning rate
            plans.append(RoundPlan(jobs, plan.idle_seconds, replace(clock, round=cloud_round)))
        return plans


def side_by_side(plans: Sequence[RoundPlan], end: ClockState) -> RoundPlan:
    """Return one plan with the jobs of all."""
    jobs = joined([plan.jobs for plan in plans])
    return RoundPlan(jobs, np.concatenate([plan.idle_seconds for plan in plans]), end)


def _policy_within(cohort: Policy, edges: Edges, edge: int) -> Policy:
    """Return the cohort's policy for one edge's clients. The first edge draws as the star would."""
    population = Population(edges.shares_within, cohort.population.availability, edges.members(edge))
    workload = replace(cohort.workload, rule=cohort.workload.rule.among(population.members))
    seed = derive(cohort.seed, Purpose.EDGE, edge) if edge else cohort.seed
    with _naming(edge):
        check_population(cohort.settings, population)
        return replace(cohort, population=population, workload=workload, seed=seed)


@contextmanager
def _naming(edge: int) -> Iterator[None]:
    """Say which edge a refusal is about."""
    try:
        yield
    except BadInput as refusal:
        raise BadInput(f"Edge {edge}: {refusal}") from None
