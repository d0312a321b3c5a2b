"""Hierarchical averaging."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from mpifed.rounds.topology import Exchange, Topology
from mpifed.schedule.jobs import RoundPlan
from mpifed.storage.columns import Column
from mpifed.topologies.hierarchy.clock import CloudPlan, CloudPolicy, side_by_side
from mpifed.topologies.hierarchy.edges import Edges
from mpifed.topologies.hierarchy.settings import HierarchySettings

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.weighting import Weighting
    from mpifed.data.federation import Federation
    from mpifed.experiment.schema import Experiment
    from mpifed.models.model import Model
    from mpifed.ragged import Array
    from mpifed.rounds.accumulator import FinishedRound, Totals
    from mpifed.rounds.state import State
    from mpifed.rounds.worker import Worker
    from mpifed.schedule.policy import Policy
    from mpifed.topologies.hierarchy.weights import TwoLevels
    from mpifed.uploads.aggregator import Aggregator


class Hierarchy(Topology):
    """Each edge starts from the cloud's model x, and runs some rounds with its own clients to x_e. The cloud then has

        U = sum_e Q_e (x_e - x)

    where Q_e is the share of all of the edge's clients. Under FedNova each term is also multiplied by tau_eff / A_e,
    where A_e is the sum of the tau_eff of the edge's rounds. Only the cloud has a server's step and an optimizer.

    Liu, Zhang, Song and Letaief, 2020, "Client-Edge-Cloud Hierarchical Federated Learning".
    """

    Settings = HierarchySettings
    settings: HierarchySettings
    columns = MappingProxyType({"edge_bytes": Column("Sent between the edges and the cloud, both ways", "bytes")})
    _policy: CloudPolicy

    def __init__(self, experiment: Experiment, federation: Federation, model: Model) -> None:
        super().__init__(experiment, federation, model)
        self._edges = Edges(self.settings, federation.shares)
        if self.settings.edge_rounds > 1:
            self.sums = self._edges.count

    def client_nodes(self) -> Array:
        return self._edges.of_client

    def schedule(self, policy: Policy) -> Policy:
        self._policy = CloudPolicy(policy, self._edges, self.settings.edge_rounds)
        return self._policy

    def weigh(self, plan: RoundPlan, aggregator: Aggregator) -> Weighting:
        assert isinstance(plan, CloudPlan)
        return self._weigh_both_levels(plan, aggregator).overall()

    def collect(self, worker: Worker, state: State, plan: RoundPlan, exchange: Exchange) -> Totals:
        assert isinstance(plan, CloudPlan)
        levels = self._weigh_both_levels(plan, worker.setup.aggregator)
        if self.settings.edge_rounds == 1:
            return _collect_at_once(state, plan, levels, exchange)

        from mpifed.topologies.hierarchy.edge_models import EdgeModels

        models = EdgeModels(state, self._edges.count)
        finished = []
        for number, plans in enumerate(plan.edge_rounds):
            totals = exchange(models.as_state(), side_by_side(plans, plan.end), levels.at_edges(number))
            models.add(totals)
            finished.append(totals.finished)
        updates = models.cloud_updates(levels.edge_coefficients, self._edges.shares, worker.reducer)
        return replace(totals, updates=updates, finished=_as_one_round(finished, plan, levels.overall()))

    def row(self, server: Mapping[str, Tensor]) -> dict[str, float]:
        return {"edge_bytes": self._bytes_a_round}

    def plan_summary(self, rounds: int, server: Mapping[str, Tensor]) -> dict[str, Any]:
        return {"edge_bytes": rounds * self._bytes_a_round}

    @property
    def _bytes_a_round(self) -> int:
        return int(2 * self._edges.count * self._policy.model_bytes)

    def _weigh_both_levels(self, plan: CloudPlan, aggregator: Aggregator) -> TwoLevels:
        from mpifed.topologies.hierarchy.weights import TwoLevels

        def weigh_within(edge: int, edge_plan: RoundPlan) -> Weighting:
            policy = self._policy.edge_policies[edge]
            return replace(aggregator.weigher, policy=policy).weigh(edge_plan, policy.shares(edge_plan))

        within = [[weigh_within(edge, one) for edge, one in enumerate(plans)] for plans in plan.edge_rounds]
        return TwoLevels(within, self._edges.shares, self.experiment.algorithm.normalization)


def _collect_at_once(state: State, plan: CloudPlan, levels: TwoLevels, exchange: Exchange) -> Totals:
    """Collect a round with one edge round. All its jobs start from the cloud's model, so one sum serves all edges."""
    jobs = plan.jobs.copy()
    jobs["node"] = 0
    weighting = levels.overall()
    totals = exchange(state, RoundPlan(jobs, plan.idle_seconds, plan.end), weighting)
    return replace(totals, finished=_as_one_round([totals.finished], plan, weighting))


def _as_one_round(edge_rounds: Sequence[FinishedRound], plan: CloudPlan, weighting: Weighting) -> FinishedRound:
    """Return what the trace records of the cloud's round."""
    first = edge_rounds[0]
    return replace(
        first,
        plan=RoundPlan(plan.jobs, plan.idle_seconds, first.plan.end),
        weighting=weighting,
        losses=np.concatenate([one.losses for one in edge_rounds]),
        norms=np.concatenate([one.norms for one in edge_rounds]),
        records={name: np.concatenate([one.records[name] for one in edge_rounds]) for name in first.records},
    )
