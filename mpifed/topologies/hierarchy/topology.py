"""Hierarchical averaging."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from mpifed.rounds.topology import Topology
from mpifed.schedule.jobs import RoundPlan
from mpifed.storage.columns import Column
from mpifed.topologies.hierarchy.clock import CloudPlan, CloudPolicy
from mpifed.topologies.hierarchy.edges import Edges
from mpifed.topologies.hierarchy.settings import HierarchySettings

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.weighting import Weighting
    from mpifed.data.federation import Federation
    from mpifed.experiment.schema import Experiment
    from mpifed.models.model import Model
    from mpifed.ragged import Array
    from mpifed.rounds.collection import Collection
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

    def collection(self, worker: Worker, state: State, plan: RoundPlan) -> Collection:
        from mpifed.topologies.hierarchy.collection import OneEdgeRound, SeveralEdgeRounds

        assert isinstance(plan, CloudPlan)
        levels = self._weigh_both_levels(plan, worker.setup.aggregator)
        if self.settings.edge_rounds == 1:
            return OneEdgeRound(state, plan, levels)
        return SeveralEdgeRounds(state, plan, levels, self._edges, worker.reducer)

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
