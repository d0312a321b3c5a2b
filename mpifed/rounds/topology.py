"""The interface between the round and its topology, which says who sends models to whom."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpifed.algorithms.parts import Part
from mpifed.rounds.collection import Assignment, Collection

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import Update
    from mpifed.algorithms.block import Block, ClientState
    from mpifed.algorithms.weighting import Weighting
    from mpifed.data.federation import Federation
    from mpifed.evaluation.scorer import Scorer
    from mpifed.experiment.schema import Experiment
    from mpifed.models.model import Model, Weights
    from mpifed.ragged import Array
    from mpifed.rounds.accumulator import FinishedRound
    from mpifed.rounds.client_states import ClientStates
    from mpifed.rounds.state import State
    from mpifed.rounds.worker import Worker
    from mpifed.schedule.jobs import RoundPlan
    from mpifed.schedule.policy import Policy
    from mpifed.schedule.work.rule import Costs
    from mpifed.uploads.aggregator import Aggregator


class Topology(Part):
    """The base of all topologies. By itself it is the star, and a subclass overrides what differs.

    Every rank holds the model of each node. A job starts from that of its `node`, and its update is for that model.
    """

    settings: Any
    nodes = 1
    """How many models a checkpoint holds. Each takes a server step of its own."""
    sums = 1
    """How many nodes' models and sums a rank holds within a round, for the estimate of a run's memory."""
    library_bytes = 0
    """The memory of the libraries that only it loads, as measured."""
    personalizes = False
    """Whether it gives each client a model of its own, which is scored and can be exported."""

    def __init__(self, experiment: Experiment, federation: Federation, model: Model) -> None:
        """Raise BadInput if the settings do not suit these clients."""
        self.settings = experiment.topology
        self.experiment = experiment
        self.federation = federation
        self.model = model

    # Before the first round

    def initial_models(self, initial: Weights) -> tuple[Weights, ...]:
        """Return the model of each node before round 1."""
        return (initial,)

    def client_nodes(self) -> Array:
        """Return the `node` of each client for /clients. A scorer may revise it."""
        return np.zeros(len(self.federation.names), np.int64)

    def homes(self, clients: Array, ranks: int) -> Array | None:
        """Return the rank that holds and trains each of those clients, or None if any rank may train them."""
        return None

    def costs(self, costs: Costs) -> Costs:
        """Return what the clock charges for a job, given what the star would."""
        return costs

    def schedule(self, policy: Policy) -> Policy:
        """Return the policy that plans the rounds, given the cohort's own."""
        return policy

    def scorers(self, usual: list[Scorer], worker: Worker, clients: ClientStates) -> list[Scorer]:
        """Return the run's scorers, given those that the star would have."""
        return usual

    def export_facts(self) -> dict[str, Any]:
        """Return what an export must know to find a client's model, in place of `Runner.export_facts`."""
        return {}

    def node_of(self, worker: Worker, state: State, client: int) -> int:
        """Return the node whose model a client is scored with, for an export."""
        return 0

    # In a round

    def weigh(self, plan: RoundPlan, aggregator: Aggregator) -> Weighting:
        """Return how much each update of a round counts. `mpifed plan` asks too, so nothing has been trained."""
        return aggregator.weigh(plan)

    def collection(self, worker: Worker, state: State, plan: RoundPlan) -> Collection:
        """Return how the round is to be trained and added up. All ranks call this together."""
        return Collection(Assignment(state, plan, self.weigh(plan, worker.setup.aggregator)))

    def downloads(self, offered: Sequence[Weights], states: Sequence[ClientState]) -> Sequence[Weights]:
        """Return the model that each client of a block starts from, given its node's model and its own state."""
        return offered

    def kept(self, block: Block, update: Update, weighting: Weighting) -> Mapping[str, Tensor]:
        """Return the rows of `client_state` that a block's clients keep of their training."""
        return {}

    def mix(self, worker: Worker, clients: ClientStates, state: State, finished: FinishedRound) -> State:
        """Return the state that ends the round, given that after the server's step. All ranks call this together."""
        return state
