"""What every engine offers. A block, `y`, is a matrix with one client's flat parameters in each row."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from mpifed import ragged
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers
from mpifed.ragged import Array


class StepLosses:
    """Where the clients' losses of one step are added. A step may take several gradients, and only its first counts."""

    def __init__(self, totals: Tensor | None = None) -> None:
        self._totals = totals

    def claim(self) -> Tensor | None:
        """Return the totals to the first caller, and None to later ones."""
        totals = self._totals
        self._totals = None
        return totals


@dataclass(frozen=True)
class Batch:
    """One batch for each of the block's first clients, padded to one width with repeats of its last sample."""

    inputs: Tensor
    """[clients, width, ...], as the targets are."""
    targets: Tensor
    weights: Tensor
    """[clients, width]: 1 / count for a client's samples, and 0 for its padding."""
    counts: Array
    """The number of each client's real samples."""
    keys: Array | None
    """The key of each client's randomness in training. It is None in evaluation."""
    losses: StepLosses

    def of_client(self, row: int) -> "Batch":
        """Return one client's batch, for a block of one. Its loss is not counted."""
        one = slice(row, row + 1)
        keys = None if self.keys is None else self.keys[one]
        return Batch(self.inputs[one], self.targets[one], self.weights[one], self.counts[one], keys, StepLosses())

    def unpadded(self, values: Tensor) -> Tensor:
        """Return the real samples of `values`, which is [clients, width, ...], one client after another."""
        if len(self.counts) == 1:
            return values[0, : self.counts[0]]
        width = values.shape[1]
        places = torch.from_numpy(ragged.owners(self.counts) * width + ragged.positions(self.counts))
        return values.flatten(0, 1).index_select(0, places.to(values.device, non_blocking=True))


@dataclass(frozen=True)
class Descent:
    """All local steps of a block, as data. In each step, the solver follows

    g = clip(the gradient of the batch's mean loss) + weight_decay y + pull (y - anchor) + correction.
    """

    jobs: Array
    """Each client's job, which gives its samples, its steps and its batch size. The longest job is first."""
    solver: SolverSettings
    lr: float
    pull: float
    anchor: Tensor
    correction: Tensor | None
    losses: Tensor | None
    """One total for each client, to which the loss of each step is added."""
    state: dict[str, Tensor] | None = None
    """The solver's state, if it outlasts the descent. It has a row for each client, and is changed in place."""


class Engine(Protocol):
    """A way to train and run a model for a block of clients. A client's result never depends on the other rows.

    `buffers` has a row for each client. Training changes them in place, and evaluation does not.
    """

    @property
    def activations(self) -> int:
        """The number of values that a block holds for each sample."""

    def block_size(self, width: int) -> int:
        """Return how many clients to take at once, with batches of that width."""

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        """Move `y`, which comes from `empty_block`, to where the descent ends."""

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        """Return the gradient of each client's mean loss, clipped and with weight decay if `solver` says so."""

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        """Return the model's outputs for the real samples of one client after another."""
