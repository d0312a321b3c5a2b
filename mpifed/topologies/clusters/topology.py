"""IFCA, the iterative federated clustering algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from mpifed.errors import BadInput
from mpifed.experiment.fields import setting
from mpifed.experiment.topology import TopologySettings
from mpifed.experiment.traits import Trait
from mpifed.rounds.topology import Topology

if TYPE_CHECKING:
    from mpifed.algorithms.weighting import Weighting
    from mpifed.data.federation import Federation
    from mpifed.evaluation.scorer import Scorer
    from mpifed.experiment.schema import Experiment
    from mpifed.experiment.sections import Sections
    from mpifed.models.model import Model, Weights
    from mpifed.rounds.client_states import ClientStates
    from mpifed.rounds.collection import Collection
    from mpifed.rounds.state import State
    from mpifed.rounds.worker import Worker
    from mpifed.schedule.jobs import RoundPlan
    from mpifed.schedule.work.rule import Costs
    from mpifed.uploads.aggregator import Aggregator

_MOST_CLUSTERS = 100


class Clusters(Topology):
    """A client downloads all models, and trains the one with the least loss on its training samples.

    Each model then takes the algorithm's own round over the clients that picked it, or stays if none did.

    Ghosh, Chung, Yin and Ramchandran, 2020, "An Efficient Framework for Clustered Federated Learning".
    """

    class Settings(TopologySettings):
        count: Annotated[int, Field(ge=1, le=_MOST_CLUSTERS)] = setting("Models, of which each client picks one")
        default_weights = "uniform"
        traits = (
            Trait.HAS_CLUSTERS,
            Trait.NO_SINGLE_SERVER,
            Trait.NEEDS_SYNCHRONY,
            Trait.SEVERAL_MODELS.unless("count", 1),
        )

        def problems(self, experiment: Sections) -> Iterator[str]:
            if self.count == 1:
                return
            if experiment.model.init:
                yield "The clusters' models must be drawn independently, and model.init gives one to all. Remove it."
            if experiment.partition.unseen_fraction:
                yield (
                    "An unseen client has no training samples by which to pick a cluster. "
                    "Remove partition.unseen_fraction."
                )

    settings: Settings
    personalizes = True

    def __init__(self, experiment: Experiment, federation: Federation, model: Model) -> None:
        from mpifed.topologies.clusters.starts import further_models

        super().__init__(experiment, federation, model)
        self.nodes = self.settings.count
        self.sums = self.nodes
        has_only_common_test = len(federation.common_test) and not len(federation.test.rows)
        if self.nodes > 1 and has_only_common_test:
            raise BadInput(
                "The clusters' models are judged on samples held out on each client, and there are none. "
                "Set partition.test_fraction."
            )
        self._further_models = further_models(experiment, federation, model, self.nodes)

    def initial_models(self, initial: Weights) -> tuple[Weights, ...]:
        return (initial, *self._further_models)

    def costs(self, costs: Costs) -> Costs:
        return replace(costs, bytes_down=self.nodes * costs.bytes_down)

    def scorers(self, usual: list[Scorer], worker: Worker, clients: ClientStates) -> list[Scorer]:
        from mpifed.topologies.clusters.scorer import ClusterScorer

        meaningful = [scorer for scorer in usual if self.nodes == 1 or not scorer.scores_global_model]
        return [*meaningful, ClusterScorer(worker)]

    def export_facts(self) -> dict[str, Any]:
        return {"personalizes": True, "adapts": True, "personal_state": None}

    def node_of(self, worker: Worker, state: State, client: int) -> int:
        from mpifed.topologies.clusters.picking import all_picks

        return int(all_picks(worker, state)[client])

    def weigh(self, plan: RoundPlan, aggregator: Aggregator) -> Weighting:
        """Weigh each cluster's updates as a round of their own, and scale that by the cluster's part of all weight."""
        from mpifed.topologies.clusters.weights import across_clusters

        nodes = plan.used["node"]
        if len(np.unique(nodes)) < 2:
            return aggregator.weigh(plan)
        places = [np.flatnonzero(nodes == node) for node in np.unique(nodes)]
        weightings = [aggregator.weigh(replace(plan, jobs=plan.used[own])) for own in places]
        shares = aggregator.weigher.policy.shares(plan)
        parts = np.array([shares[own].sum() for own in places]) / shares.sum()
        return across_clusters(weightings, parts, order=np.argsort(np.concatenate(places)))

    def collection(self, worker: Worker, state: State, plan: RoundPlan) -> Collection:
        from mpifed.topologies.clusters.picking import picks_of

        jobs = plan.jobs.copy()
        jobs["node"] = picks_of(worker, state, jobs["client"])
        return super().collection(worker, state, replace(plan, jobs=jobs))
