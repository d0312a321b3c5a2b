"""The models that live on one rank. They are the rows of matrices in host memory, so that they mix in place."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.block import OWN_BUFFERS, Block, ClientState
from mpifed.algorithms.kept_models import KEPT_MODEL
from mpifed.errors import Diverged
from mpifed.models.model import Buffers, Weights
from mpifed.parallel.exact_sum import ExactSum, add_truncated
from mpifed.ragged import Array
from mpifed.rounds.buffer_merge import BufferMerge
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.worker import Worker
from mpifed.topologies.gossip.neighbourhood import Neighbourhood

_STATE_NAMES = (KEPT_MODEL, *OWN_BUFFERS)
"""The client state that holds each of a model's vectors."""
_VALUES_SUMMED_AT_ONCE = 2**20
"""A sum reads its rows twice, and finds so many in the processor's cache the second time."""


def own_model(state: ClientState, first_model: Weights) -> Weights:
    """Return the model in a client's state. Before the first round has ended, all clients have `first_model`."""
    if KEPT_MODEL not in state:
        return first_model
    parameters, floats, integers = (
        torch.from_numpy(state[name]).to(vector.device) if name in state else vector
        for name, vector in zip(_STATE_NAMES, _vectors(first_model), strict=True)
    )
    return Weights(parameters, Buffers(floats, integers))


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
        self._by_parity = [[_rows_like(vector, len(clients)) for vector in _vectors(self._first_model)] for _ in (0, 1)]
        self.begin_round(0)

    def begin_round(self, number: int) -> None:
        """Turn to the rows that this round writes."""
        self._number = number
        self._matrices = self._by_parity[number % 2]

    def take_trained(self, block: Block, deltas: Tensor, scales: Array) -> None:
        """Write what each client of a block sends: y = x + scale Delta, and its buffers as they are after training."""
        parameters, *buffers = self._matrices
        rows = np.searchsorted(self._clients, block.members.jobs["client"])
        for row, start, delta, scale in zip(rows.tolist(), block.start, deltas, scales.tolist(), strict=True):
            sent = torch.from_numpy(parameters[row])
            if start.is_cpu:
                torch.add(start, delta, alpha=scale, out=sent)
            else:
                sent.copy_(torch.add(start, delta, alpha=scale))
        for matrix, trained in zip(buffers, block.buffers, strict=True):
            matrix[rows] = trained.cpu().numpy()

    def carry_over_absent(self, present: Array, clients: ClientStates) -> None:
        """Give each client that is not `present` the model that it had."""
        for row in np.flatnonzero(~np.isin(self._clients, present)).tolist():
            model = own_model(clients.at_home(int(self._clients[row])), self._first_model)
            _write(model, self._matrices, row)

    def mix_with_neighbours(self, neighbourhood: Neighbourhood) -> None:
        """Average the parameters and the float buffers over each client's links. Counters take the largest."""
        parameters, floats, integers = self._matrices
        neighbourhood.average(parameters)
        neighbourhood.average(floats)
        neighbourhood.keep_largest(integers)

    def mix_with_all(self, present: Array) -> None:
        """Give each client that is `present` the mean of their models. All ranks call this together."""
        if len(present):
            is_present = np.isin(self._clients, present)
            _write(self._mean_of(is_present, len(present)), self._matrices, is_present)

    def mean(self) -> Weights:
        """Return the mean of all peers' models. All ranks call this together."""
        return self._mean_of(np.ones(len(self._clients), bool), self._population)

    def hand_over(self, clients: ClientStates) -> None:
        """Make the round's rows the clients' state."""
        matrices = {name: matrix for name, matrix in zip(_STATE_NAMES, self._matrices, strict=True) if matrix.size}
        for row, client in enumerate(self._clients.tolist()):
            clients.revise(client, {name: matrix[row] for name, matrix in matrices.items()})

    def _mean_of(self, counts: Array, total_count: int) -> Weights:
        """Return the mean of the models that are flagged in `counts`, of which all ranks have `total_count`."""
        setup = self._worker.setup
        reducer = self._worker.reducer
        parameters, floats, integers = map(torch.from_numpy, self._matrices)
        # A power of 2 scales without rounding, and keeps the terms small.
        weight = 2.0 ** -total_count.bit_length()
        total = ExactSum(parameters.shape[1], total_count, parameters.device, setup.engine.adder or add_truncated)
        norms = []
        rows_at_once = max(_VALUES_SUMMED_AT_ONCE // parameters.shape[1], 1)
        for first in range(0, len(counts), rows_at_once):
            rows = slice(first, first + rows_at_once)
            norms.append(total.add(parameters[rows], weight * counts[rows]))

        merge = BufferMerge(Buffers(*(vector.cpu() for vector in self._first_model.buffers)), total_count)
        if setup.model.has_buffers and counts.any():
            counted = Buffers(floats[counts], integers[counts])
            first_floats = self._first_model.buffers.floats.cpu()
            norms.append(merge.add(first_floats, counted, np.full(len(counted.floats), 1 / total_count)))

        overflows = torch.tensor([sum(int(np.isinf(some).any()) for some in norms)])
        ExactSum.reduce([total, merge.sum], reducer, beside=[overflows])
        if overflows:
            raise Diverged(f"In round {self._number}, a client's model is not finite, or too large. Lower local.lr.")

        device = setup.model.device
        buffers = merge.result(reducer) if setup.model.has_buffers else self._first_model.buffers
        mean = total.value() / (weight * total_count)
        return Weights(mean.to(device, parameters.dtype), Buffers(*(vector.to(device) for vector in buffers)))


def _vectors(model: Weights) -> tuple[Tensor, ...]:
    return (model.parameters, *model.buffers)


def _rows_like(vector: Tensor, rows: int) -> Array:
    return np.empty((rows, len(vector)), vector[:0].cpu().numpy().dtype)


def _write(model: Weights, matrices: Sequence[Array], rows: int | Array) -> None:
    for matrix, vector in zip(matrices, _vectors(model), strict=True):
        matrix[rows] = vector.cpu().numpy()
