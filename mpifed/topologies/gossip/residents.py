"""The models that live on one rank. They are the rows of matrices in host memory, so that they mix in place."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from mpifed.algorithms.block import Block
from mpifed.models.model import Weights
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.worker import Worker
from mpifed.topologies.gossip.averaging import write_trained
from mpifed.topologies.gossip.mean_model import MeanModel
from mpifed.topologies.gossip.neighbourhood import Neighbourhood
from mpifed.topologies.gossip.own_models import STATE_NAMES, own_model, vectors_of


class Residents:
    """The peers whose home is this rank, with two rows for the model of each.

    Odd rounds write one row and even rounds the other, and the clients' state is a view of the latest. So a round
    allocates no model, and can be abandoned until it is committed.
    """

    def __init__(self, worker: Worker, clients: Array, population: int) -> None:
        """`population` counts the peers of all ranks."""
        self._worker = worker
        self._clients = clients
        self._population = population
        self._first_model = worker.setup.initial
        vectors = vectors_of(self._first_model)
        self._by_parity = [[_rows_like(vector, len(clients)) for vector in vectors] for _ in (0, 1)]
        self.begin_round(0)

    def begin_round(self, number: int) -> None:
        """Turn to the rows that this round writes."""
        self._number = number
        self._matrices = self._by_parity[number % 2]

    def take_trained(self, block: Block, deltas: Tensor, scales: Array) -> None:
        """Write what each client of a block sends: y = x + scale Delta, and its buffers as they are after training."""
        parameters, *buffers = self._matrices
        rows = np.searchsorted(self._clients, block.members.jobs["client"])
        write_trained(parameters, rows, _on_host(block.start), _on_host(deltas), scales.astype(parameters.dtype))
        for matrix, trained in zip(buffers, block.buffers, strict=True):
            matrix[rows] = trained.cpu().numpy()

    def carry_over_absent(self, present: Array, clients: ClientStates) -> None:
        """Give each client that is not `present` the model that it had."""
        for row in np.flatnonzero(~np.isin(self._clients, present)).tolist():
            model = own_model(clients.at_home(int(self._clients[row])), self._first_model)
            _write(model, self._matrices, row)

    def mix_with_neighbours(self, neighbourhood: Neighbourhood) -> Weights:
        """Average the parameters and the float buffers over each client's links. Counters take the largest.

        Return the mean of all peers' models after that. All ranks call this together.
        """
        parameters, floats, integers = self._matrices
        mean = MeanModel(self._worker, self._population, self._number)
        tally = mean.begin_tally(parameters)
        neighbourhood.average(parameters, tally)
        neighbourhood.average(floats)
        neighbourhood.keep_largest(integers)

        everyone = np.ones(len(self._clients), bool)
        mean.add_parameters(parameters, everyone, tally)
        mean.add_buffers(floats, integers, everyone)
        return mean.result()

    def mix_with_all(self, present: Array) -> Weights:
        """Give each client that is `present` the mean of their models.

        Return the mean of all peers' models after that. All ranks call this together.
        """
        if len(present):
            is_present = np.isin(self._clients, present)
            _write(self._mean_of(is_present, len(present)), self._matrices, is_present)
        return self._mean_of(np.ones(len(self._clients), bool), self._population)

    def hand_over(self, clients: ClientStates) -> None:
        """Make the round's rows the clients' state."""
        matrices = {name: matrix for name, matrix in zip(STATE_NAMES, self._matrices, strict=True) if matrix.size}
        for row, client in enumerate(self._clients.tolist()):
            clients.revise(client, {name: matrix[row] for name, matrix in matrices.items()})

    def _mean_of(self, counts: Array, total_count: int) -> Weights:
        """Return the mean of the models that are flagged in `counts`, of which all ranks have `total_count`."""
        parameters, floats, integers = self._matrices
        mean = MeanModel(self._worker, total_count, self._number)
        mean.add_parameters(parameters, counts)
        mean.add_buffers(floats, integers, counts)
        return mean.result()


def _on_host(rows: Tensor) -> Array:
    """Return the rows as a kernel takes them, with the values of each side by side."""
    return (rows if rows.stride(1) == 1 else rows.contiguous()).cpu().numpy()


def _rows_like(vector: Tensor, rows: int) -> Array:
    return np.empty((rows, len(vector)), vector[:0].cpu().numpy().dtype)


def _write(model: Weights, matrices: Sequence[Array], rows: int | Array) -> None:
    for matrix, vector in zip(matrices, vectors_of(model), strict=True):
        matrix[rows] = vector.cpu().numpy()
