"""How far the clients' models are from agreeing."""

from types import MappingProxyType

import numpy as np
import torch

from mpifed.algorithms.kept_models import KEPT_MODEL
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column


class ConsensusScorer(Scorer):
    """Gives the mean over clients of |x_i - x|^2, where x is the mean model. Buffers are left out."""

    columns = MappingProxyType(
        {"consensus_distance": Column("Mean squared distance of the clients' models from their mean")}
    )

    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        super().__init__(worker)
        self._clients = clients
        self._peers = self.setup.policy.population.members

    def score(self, state: State) -> Scores:
        mean = state.weights.parameters.cpu().numpy()
        squares = np.zeros(len(self._peers))
        for peer in np.flatnonzero(self._clients.home(self._peers) == self.worker.world.rank).tolist():
            gap = self._clients.at_home(int(self._peers[peer])).get(KEPT_MODEL, mean) - mean
            squares[peer] = np.square(gap, out=gap).sum()
        # Each number is 0 on all ranks but one, so its bits pass unchanged through a sum of integers.
        self.worker.reducer.add_up([torch.from_numpy(squares.view(np.int64))])
        return Scores({"consensus_distance": float(squares.mean())})
