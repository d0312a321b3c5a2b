"""What every engine offers. A block is a matrix with one client's flat parameters in each row."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from mpifed import ragged
from mpifed.experiment.local import Local
from mpifed.models.model import Buffers
from mpifed.ragged import Array


class StepLosses:
    """Where the clients' losses of one step are added. A step may take several gradients, and its first counts."""

    def __init__(self, totals: Tensor | None = None) -> None:
        self._totals = totals

    def claim(self) -> Tensor | None:
        totals, self._totals = self._totals, None
        return totals


@dataclass(frozen=True)
class Batch:
    """One batch for each of the block's first clients, padded to one width with repeats."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor
    """1 / count for a client's samples, and 0 for its padding."""
    counts: Array
    keys: Array | None
    """Of each client's randomness in training. None in evaluation."""
    losses: StepLosses

    def unpadded(self, values: Tensor) -> Tensor:
        """From [clients, width, ...] to the real samples of one client after another."""
        if len(self.counts) == 1:
            return values[0, : self.counts[0]]
        places = torch.from_numpy(ragged.owners(self.counts) * values.shape[1] + ragged.positions(self.counts))
        return values.flatten(0, 1).index_select(0, places.to(values.device, non_blocking=True))


@dataclass(frozen=True)
class Descent:
    """Local steps for a block, along clipped loss gradient + weight decay + pull (y - anchor) + correction."""

    jobs: Array
    """Whose samples, in how many batches of which size. The longest is first."""
    solver: Local
    rate: float
    pull: float
    anchor: Tensor
    correction: Tensor | None
    losses: Tensor | None
    """Each step's loss is added to these."""


class Engine(Protocol):
    """`buffers` has a row for each client. Training changes them in place, and evaluation does not."""

    activations: int
    """Values that a block holds for each sample."""

    def block_size(self, width: int) -> int:
        """How many clients to take at once, at that batch width."""

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        """Move `y`, which comes from `empty_block`, to where the descent ends."""

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: Local | None = None) -> Tensor:
        """Of each client's mean loss. With `solver`, it is clipped and has weight decay as that says."""

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        """The outputs for the real samples of one client after another."""
