"""The mean of some peers' models, which has the same bits however they are spread over the ranks."""

import numpy as np
import torch

from mpifed.errors import Diverged
from mpifed.models.model import Buffers, Weights
from mpifed.parallel.exact_sum import ExactSum, Tally, add_truncated
from mpifed.ragged import Array
from mpifed.rounds.buffer_merge import BufferMerge
from mpifed.rounds.worker import Worker

_VALUES_SUMMED_AT_ONCE = 2**20
"""A sum reads its rows twice, and finds so many in the processor's cache the second time."""


class MeanModel:
    """Adds up this rank's models, which are rows in host memory, and then those of all ranks."""

    def __init__(self, worker: Worker, count: int, round_number: int) -> None:
        """`count` is how many models all ranks have together."""
        self._setup = worker.setup
        self._reducer = worker.reducer
        self._count = count
        self._round_number = round_number
        # A power of 2 scales without rounding, and keeps the terms small.
        self._weight = 2.0 ** -count.bit_length()

        first_model = self._setup.initial
        adder = self._setup.engine.adder or add_truncated
        self._parameters = ExactSum(len(first_model.parameters), count, torch.device("cpu"), adder)
        self._first_buffers = Buffers(*(vector.cpu() for vector in first_model.buffers))
        self._buffers = BufferMerge(self._first_buffers, count)
        self._overflows = 0

    def begin_tally(self, parameters: Array) -> Tally:
        """Return a tally for these rows, which saves `add_parameters` from reading them."""
        return self._parameters.begin_tally(self._weight, parameters.dtype)

    def add_parameters(self, parameters: Array, counts: Array, tally: Tally | None = None) -> None:
        """Add the rows that are flagged in `counts`. A tally must hold exactly those."""
        if tally is not None and self._parameters.add_tally(tally):
            return
        rows_at_once = max(_VALUES_SUMMED_AT_ONCE // parameters.shape[1], 1)
        for first in range(0, len(counts), rows_at_once):
            rows = slice(first, first + rows_at_once)
            self._note(self._parameters.add(torch.from_numpy(parameters[rows]), self._weight * counts[rows]))

    def add_buffers(self, floats: Array, integers: Array, counts: Array) -> None:
        """Add the rows that are flagged in `counts`."""
        if self._setup.model.has_buffers and counts.any():
            counted = Buffers(torch.from_numpy(floats[counts]), torch.from_numpy(integers[counts]))
            weights = np.full(len(counted.floats), 1 / self._count)
            self._note(self._buffers.add(self._first_buffers.floats, counted, weights))

    def result(self) -> Weights:
        """Return the mean, on the run's device. All ranks call this together."""
        overflows = torch.tensor([self._overflows])
        ExactSum.reduce([self._parameters, self._buffers.sum], self._reducer, beside=[overflows])
        if overflows:
            raise Diverged(
                f"In round {self._round_number}, a client's model is not finite, or too large. Lower local.lr."
            )

        model = self._setup.model
        buffers = self._buffers.result(self._reducer) if model.has_buffers else self._first_buffers
        mean = self._parameters.value() / (self._weight * self._count)
        return Weights(mean.to(model.device, model.dtype), Buffers(*(vector.to(model.device) for vector in buffers)))

    def _note(self, norms: Array) -> None:
        self._overflows += int(np.isinf(norms).sum())
