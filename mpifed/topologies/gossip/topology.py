"""`topology.kind = "gossip"`."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import AfterValidator

from mpifed.algorithms.kept_models import KEPT_MODEL
from mpifed.experiment.fields import absolute, setting
from mpifed.experiment.keys import looks_like_a_path
from mpifed.experiment.sections import checked_section
from mpifed.experiment.topology import TopologySettings
from mpifed.experiment.traits import Trait
from mpifed.rounds.topology import Topology
from mpifed.topologies.gossip.charging import PeerCosts, PeerWorkload
from mpifed.topologies.gossip.graph_file import read_graph
from mpifed.topologies.gossip.graphs import BUILT_IN, CompleteGraph, Graph

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import Update
    from mpifed.algorithms.block import Block, ClientState
    from mpifed.algorithms.weighting import Weighting
    from mpifed.data.federation import Federation
    from mpifed.evaluation.scorer import Scorer
    from mpifed.experiment.schema import Experiment
    from mpifed.experiment.sections import Sections
    from mpifed.models.model import Model, Weights
    from mpifed.ragged import Array
    from mpifed.rounds.accumulator import FinishedRound
    from mpifed.rounds.client_states import ClientStates
    from mpifed.rounds.collection import Collection
    from mpifed.rounds.state import State
    from mpifed.rounds.worker import Worker
    from mpifed.schedule.jobs import RoundPlan
    from mpifed.schedule.policy import Policy
    from mpifed.schedule.work.rule import Costs
    from mpifed.topologies.gossip.residents import Residents

log = logging.getLogger(__name__)


def _checked_graph(graph: str) -> str:
    if looks_like_a_path(graph):
        return absolute(graph, Path.cwd())
    if graph not in BUILT_IN:
        raise ValueError(f"should be {', '.join(BUILT_IN)} or a file, as in ./links.csv")
    return graph


class Gossip(Topology):
    """Each client i trains a model x_i of its own, and then averages with its neighbours:

        y_i = x_i + n c_i Delta_i
        x_i = sum_j W_ij y_j

    n clients take part, c_i is the algorithm's coefficient, and W is the graph's mixing matrix among those clients.
    Under FedAvg with uniform weights, y_i is the trained model. The one node holds the clients' mean model, which is
    only for scores and exports.

    Lian et al., 2017, "Can Decentralized Algorithms Outperform Centralized Algorithms? A Case Study for
    Decentralized Parallel Stochastic Gradient Descent".
    """

    class Settings(TopologySettings):
        graph: Annotated[str, AfterValidator(_checked_graph)] = setting(
            "`ring`, `torus`, `exponential`, `one_peer`, `complete`, or a CSV with the columns `source` and `target`"
        )
        default_weights = "uniform"
        traits = (Trait.SERVERLESS, Trait.NO_SINGLE_SERVER, Trait.NEEDS_SYNCHRONY)

        def problems(self, experiment: Sections) -> Iterator[str]:
            if experiment.server.model_dump() != checked_section("server", {}).model_dump():
                yield "Gossip has no server to take a step. Remove the [server] settings."

    settings: Settings
    library_bytes = 10**8  # Numba compiles the mixing in each launch.
    personalizes = True
    client_state = (KEPT_MODEL,)

    def __init__(self, experiment: Experiment, federation: Federation, model: Model) -> None:
        super().__init__(experiment, federation, model)
        # A client without samples never takes part, and would cut a ring in two.
        self._peers = np.flatnonzero(federation.shares)
        self._graph = self._make_graph(self.settings.graph)
        self._residents: Residents | None = None
        if experiment.clock.downlink_mbps:
            log.info("Gossip times each transfer by its sender's uplink, so clock.downlink_mbps plays no part.")

    def homes(self, clients: Array, ranks: int) -> Array:
        """Each rank has a run of consecutive peers, so that most links of a ring or a torus stay within it."""
        peers = np.searchsorted(self._peers, clients).clip(max=len(self._peers) - 1)
        return np.asarray(peers * min(ranks, len(self._peers)) // len(self._peers))

    def costs(self, costs: Costs) -> Costs:
        return PeerCosts(**_members(replace(costs, bytes_down=0)), fewest_uploads=self._fewest_uploads())

    def schedule(self, policy: Policy) -> Policy:
        policy.workload = PeerWorkload(**_members(policy.workload), graph=self._graph, peers=self._peers)
        return policy

    def scorers(self, usual: list[Scorer], worker: Worker, clients: ClientStates) -> list[Scorer]:
        from mpifed.evaluation.personal_models import PersonalModelScorer
        from mpifed.topologies.gossip.consensus import ConsensusScorer

        return [*usual, PersonalModelScorer(worker, clients), ConsensusScorer(worker, clients)]

    def export_facts(self) -> dict[str, Any]:
        return {"personalizes": True, "adapts": False, "personal_state": KEPT_MODEL}

    def collection(self, worker: Worker, state: State, plan: RoundPlan) -> Collection:
        self._residents_of(worker).begin_round(plan.end.round)
        return super().collection(worker, state, plan)

    def downloads(self, offered: Sequence[Weights], states: Sequence[ClientState]) -> Sequence[Weights]:
        from mpifed.topologies.gossip.own_models import own_models

        return own_models(states, offered)

    def kept(self, block: Block, update: Update, weighting: Weighting) -> Mapping[str, Tensor]:
        """The trained models go straight into the rows where they are mixed, and become client state after that."""
        assert self._residents is not None
        scales = len(weighting.coefficients) * weighting.coefficients[block.members.places]
        self._residents.take_trained(block, update.delta, scales)
        return {}

    def mix(self, worker: Worker, clients: ClientStates, state: State, finished: FinishedRound) -> State:
        from mpifed.topologies.gossip.neighbourhood import Neighbourhood

        present = finished.plan.used["client"]
        residents = self._residents_of(worker)
        residents.carry_over_absent(present, clients)
        if isinstance(self._graph, CompleteGraph):
            mean = residents.mix_with_all(present)
        else:
            links = self._graph.links(state.clock.round, np.searchsorted(self._peers, present))
            homes = self.homes(self._peers, worker.world.size)
            mean = residents.mix_with_neighbours(Neighbourhood(links, homes, worker.world))
        residents.hand_over(clients)
        return replace(state, models=(mean,))

    def _make_graph(self, name: str) -> Graph:
        if name in BUILT_IN:
            return BUILT_IN[name](len(self._peers))
        return read_graph(name, self.federation.names.tolist(), self._peers)

    def _fewest_uploads(self) -> Array:
        """Return how many neighbours each client has in a cohort that leaves out as many of them as it can, but one.

        A deadline is refused only if nobody could meet it with so few.
        """
        peers = len(self._peers)
        has_users_selector = self.experiment.has(Trait.CHOOSES_BY_TRAINING)
        smallest_cohort = 0 if has_users_selector else self.experiment.cohort.updates_a_round(peers)
        degrees = self._graph.degrees
        uploads = np.zeros(len(self.federation.names))
        uploads[self._peers] = np.maximum(degrees - (peers - smallest_cohort), degrees > 0)
        return uploads

    def _residents_of(self, worker: Worker) -> Residents:
        """Return this rank's models. They take no memory before the first round, so that a plan needs none."""
        from mpifed.topologies.gossip.residents import Residents

        if self._residents is None:
            is_here = self.homes(self._peers, worker.world.size) == worker.world.rank
            self._residents = Residents(worker, self._peers[is_here], len(self._peers))
        return self._residents


def _members(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, from which to make one of a subclass."""
    return {field.name: getattr(record, field.name) for field in fields(record)}
