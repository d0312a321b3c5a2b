"""Which models a run keeps, which of them each job trains, and how they are mixed after a round."""

from abc import ABC, abstractmethod

import numpy as np

from mpifed.models.model import Weights
from mpifed.ragged import Array
from mpifed.schedule.jobs import RoundPlan


class Topology(ABC):
    """Some nodes, each of which holds a model and takes a server step from the updates that are for it.

    Node 0 holds the global model, which is evaluated and exported.
    """

    nodes: int
    """How many there are. All start from the same model."""

    @abstractmethod
    def nodes_of(self, jobs: Array) -> Array:
        """Return the node of each job: it starts from that node's model, and its update is for that model."""

    @abstractmethod
    def mix(self, models: tuple[Weights, ...], plan: RoundPlan) -> tuple[Weights, ...]:
        """Return each node's model for the next round, given their models after this round's steps."""


class Star(Topology):
    """One server, from which every client downloads, and to which every client uploads."""

    nodes = 1

    def nodes_of(self, jobs: Array) -> Array:
        return np.zeros(len(jobs), np.int64)

    def mix(self, models: tuple[Weights, ...], plan: RoundPlan) -> tuple[Weights, ...]:
        return models
