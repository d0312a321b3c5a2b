"""A block of clients, as an algorithm sees it: [clients, parameters] tensors, the longest job first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mpifed.engine import solvers
from mpifed.engine.base import Batch, Descent, Engine, aligned, block_copy, empty_block
from mpifed.engine.feed import Feed
from mpifed.errors import BadInput
from mpifed.experiment.learning import Local
from mpifed.models.model import Buffers, Weights
from mpifed.ragged import Array

ClientState = Mapping[str, Array]
_OWN_BUFFERS = ("buffers.floats", "buffers.integers")


@dataclass(frozen=True)
class LocalTraining:
    """What is the same for all blocks of a run."""

    engine: Engine
    feed: Feed
    solver: Local
    pull: float
    shares: Array


@dataclass(frozen=True)
class Members:
    """A block's clients, with one entry for each."""

    places: Array
    """Among the round's updates."""
    jobs: Array
    normalizers: Array
    downloads: Sequence[Weights]
    states: Sequence[ClientState]

    def only(self, row: int) -> "Members":
        return Members(*(values[row : row + 1] for values in vars(self).values()))


class Block:
    def __init__(self, training: LocalTraining, members: Members, server: Mapping[str, Tensor]) -> None:
        downloads, self._training, self._jobs = members.downloads, training, members.jobs
        self.members, self.server = members, server
        self.clients: Array = self._jobs["client"].copy()
        self.lr = training.solver.rate(int(self._jobs["started"][0]))
        if all(weights is downloads[0] for weights in downloads):
            self.start = downloads[0].parameters.expand(len(downloads), -1)
            self.buffers = downloads[0].buffers.repeated(len(downloads))
        else:
            self.start = torch.stack([weights.parameters for weights in downloads])
            self.buffers = Buffers(*map(torch.stack, zip(*(weights.buffers for weights in downloads), strict=True)))
        self.kept_buffers: dict[str, Tensor] = {}
        self._losses: Tensor | None = None

    @property
    def steps(self) -> Tensor:
        return self._column(self._jobs["steps"])

    @property
    def normalizers(self) -> Tensor:
        return self._column(self.members.normalizers)

    @property
    def shares(self) -> Tensor:
        """Each client's weight P among all clients."""
        return self._column(self._training.shares[self._jobs["client"]])

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        """A copy of what each client kept. One that kept nothing gets its row of `default`, or zeros."""
        rows = torch.zeros_like(self.start) if default is None else default.clone()
        for row, state in zip(rows.split(1), self.members.states, strict=True):
            if name in state:
                row.copy_(torch.from_numpy(state[name]))
        return rows

    def gradient(self, y: Tensor, batch: Batch) -> Tensor:
        """The gradient of the batch's mean loss, clipped and with weight decay as `[local]` says."""
        if y.shape != (len(batch.counts), self.start.shape[1]):
            raise BadInput(
                f"block.gradient got rows of shape {tuple(y.shape)} for a batch of {len(batch.counts)} clients with "
                f"{self.start.shape[1]} parameters. Give it one row for each client that is still working."
            )
        y = block_copy(y) if y is self.start else aligned(y.to(self.start.dtype))
        return self._training.engine.gradient(y, self.buffers, batch, self._training.solver)

    def descend(
        self,
        start: Tensor | None = None,
        *,
        pull: float | None = None,
        correction: Tensor | None = None,
        direction: Callable[..., Tensor] | None = None,
        batches: int = 1,
    ) -> Tensor:
        """Run the local solver from `start`, by default the downloaded models, and return where it ends.

        `pull` draws it towards the downloaded models, and `correction` is added to every gradient.
        `direction(y, *batches)` replaces the gradient; `y` holds the first rows, those still working.
        """
        training, y = self._training, empty_block(self.start).copy_(self.start if start is None else start)
        losses = None
        if self._losses is None:
            losses = self._losses = y.new_zeros(len(y))
        pull = training.solver.mu + (training.pull if pull is None else pull)
        correction = None if correction is None else correction.expand_as(y)
        descent = Descent(self._jobs, training.solver, self.lr, pull, self.start, correction, losses)
        if direction is None and batches == 1:
            training.engine.descend(y, self.buffers, descent)
        else:
            along = _adding(direction or (lambda rows, first, *_: self.gradient(rows, first)))
            solvers.follow(y, descent, along, training.feed.steps(self._jobs, losses, batches))
        return y

    def mean_losses(self) -> Array:
        """Over the steps of the first descent, from each step's first gradient."""
        if self._losses is None:
            return np.full(len(self._jobs), np.nan)
        return np.asarray(self._losses.cpu().numpy() / self._jobs["steps"])

    def first_batch(self) -> Batch:
        return self._training.feed.first_batch(self._jobs)

    def personal_buffers(self) -> Buffers:
        """Those that each client keeps for itself, or else a copy of the block's."""
        return Buffers(*map(self.state, _OWN_BUFFERS, self.buffers))

    @contextmanager
    def own_buffers(self) -> Iterator[None]:
        """Within this, training changes buffers that the client keeps and never sends."""
        shared, self.buffers = self.buffers, self.personal_buffers()
        yield
        if any(rows.numel() for rows in self.buffers):
            self.kept_buffers = dict(zip(_OWN_BUFFERS, self.buffers, strict=True))
        self.buffers = shared

    def alone(self, row: int) -> "Block":
        """One of the clients, as it was before any training."""
        return Block(self._training, self.members.only(row), self.server)

    def _column(self, values: Array) -> Tensor:
        return self._training.feed.store.put(values[:, None].astype(float))


def _adding(direction: Callable[..., Tensor]) -> solvers.AddGradient:
    def add(y: Tensor, step: solvers.Step, into: Tensor, scale: float) -> None:
        into.add_(direction(y, *step), alpha=scale)

    return add
