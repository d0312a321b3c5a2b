"""A block of clients, as an algorithm sees it: [clients, parameters] tensors, the longest job first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.users.charging import counting_own_gradients
from mpifed.engine import solvers
from mpifed.engine.algorithm_loss import AlgorithmLoss, algorithm_gradient
from mpifed.engine.alignment import aligned, block_copy, empty_block
from mpifed.engine.base import Batch, Descent, Engine
from mpifed.engine.loader import BatchLoader
from mpifed.errors import BadInput
from mpifed.experiment.local import Local
from mpifed.models.model import Buffers, Model, Weights
from mpifed.models.personal import matching
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator

ClientState = Mapping[str, Array]
PERSONAL_LAYERS = ("model.parameters", "model.floats", "model.integers")
"""The client state that holds the personal end of each of the model's vectors."""
OWN_BUFFERS = ("buffers.floats", "buffers.integers")


@dataclass(frozen=True)
class LocalTraining:
    """What is the same for all blocks of a run."""

    model: Model
    engine: Engine
    loader: BatchLoader
    solver: Local
    pull: float
    shares: Array
    is_users: bool
    """Whether the algorithm is a user's, whose gradients must be counted with care."""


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
    """Some clients that train together. Tensors have a row of flat parameters for each, and rows must not interact.

    Attributes:
        start (Tensor): The downloaded models. Do not change them.
        server (Mapping): The server's vectors as downloaded, by the names in `Algorithm.server_state`. Likewise.
        clients (ndarray): The clients' numbers.
        round (int): The round in which they started.
        lr (float): Its local learning rate.

    Examples:
        >>> class BiasesOnly(mpifed.Algorithm):
        ...     def train(self, block):
        ...         return mpifed.Update(block.descend(only=block.mask("bias")) - block.start)
        >>> one, two = (mpifed.run({"rounds": n}, algorithm=BiasesOnly(), out=f"runs/{n}").state_dict() for n in (1, 2))
        >>> one["weight"].equal(two["weight"]), one["bias"].equal(two["bias"])
        (True, False)
    """

    def __init__(self, training: LocalTraining, members: Members, server: Mapping[str, Tensor]) -> None:
        downloads, self._training, self._jobs = members.downloads, training, members.jobs
        self.members, self.server = members, server
        self.clients: Array = self._jobs["client"].copy()
        self.round = int(self._jobs["started"][0])
        self.lr = training.solver.rate(self.round)
        if all(weights is downloads[0] for weights in downloads) and not training.model.personal:
            self.start = downloads[0].parameters.expand(len(downloads), -1)
            self.buffers = downloads[0].buffers.repeated(len(downloads))
        else:
            self.start = torch.stack([weights.parameters for weights in downloads])
            self.buffers = Buffers(*map(torch.stack, zip(*(weights.buffers for weights in downloads), strict=True)))
        self.kept_buffers: dict[str, Tensor] = {}
        self.gradients_taken: Array = np.zeros(len(self._jobs), np.int64)
        self._losses: Tensor | None = None
        self._loss_steps, self._draws = self._jobs["steps"], 0
        if training.model.personal:
            sizes = training.model.layout.shared_sizes
            for name, rows, shared in zip(PERSONAL_LAYERS, (self.start, *self.buffers), sizes, strict=True):
                rows[:, shared:] = self.state(name, rows[:, shared:])

    @property
    def steps(self) -> Tensor:
        """Each client's local steps, as a column."""
        return self._column(self._jobs["steps"])

    @property
    def normalizers(self) -> Tensor:
        """Each client's A, as a column."""
        return self._column(self.members.normalizers)

    @property
    def shares(self) -> Tensor:
        """Each client's weight P among all clients."""
        return self._column(self._training.shares[self._jobs["client"]])

    @property
    def personal(self) -> Tensor:
        """A mask of the parameters that stay on the client."""
        return (
            torch.arange(self.start.shape[1], device=self.start.device) >= self._training.model.layout.shared_sizes[0]
        )

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Views of flat parameters, as [clients, ...] by their names in the model."""
        return self._training.model.layout.named(rows)

    def mask(self, *patterns: str) -> Tensor:
        """Of the parameters whose names match, as those of `model.personal` do."""
        names, flags = (
            matching(self._training.model.module, patterns, "block.mask"),
            self.start.new_zeros(self.start.shape[1], dtype=torch.bool),
        )
        for name, view in self.named(flags).items():
            view.fill_(name in names)
        return flags

    def noise(self) -> Tensor:
        """Standard normal values shaped like `start`. They are new at each call, and each client's are its own."""
        self._draws += 1
        keys = derive(self._jobs["key"], Purpose.ALGORITHM, self._draws).tolist()
        return self._training.loader.store.put(
            np.array([generator(key).standard_normal(self.start.shape[1]) for key in keys])
        )

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        """A copy of what each client kept. One that kept nothing gets its row of `default`, or zeros."""
        rows = torch.zeros_like(self.start) if default is None else default.clone()
        if held := [row for row, state in enumerate(self.members.states) if name in state]:
            kept = torch.from_numpy(np.stack([self.members.states[row][name] for row in held]))
            kept = kept.to(rows.device, rows.dtype, non_blocking=True)
            # A row broadcasts, as one number does over a whole vector.
            rows[self._training.loader.store.put(np.array(held))] = kept.view(
                len(held), *[1] * (rows.ndim - kept.ndim), *kept.shape[1:]
            )
        return rows

    def gradient(
        self, y: Tensor, batch: Batch, loss: AlgorithmLoss | None = None, only: Tensor | None = None
    ) -> Tensor:
        """The gradient of the batch's mean loss, or of `loss`, clipped and with weight decay as `[local]` says."""
        if y.shape != (len(batch.counts), self.start.shape[1]):
            raise BadInput(
                f"block.gradient got rows of shape {tuple(y.shape)} for a batch of {len(batch.counts)} clients with "
                f"{self.start.shape[1]} parameters. Give it one row for each client that is still working."
            )
        y = block_copy(y) if y is self.start else aligned(y.to(self.start.dtype))
        training = self._training
        only = self._of_the_working(only, len(y))
        if loss is None:
            self.gradients_taken[: len(y)] += 1
        if loss is None and only is None:
            return training.engine.gradient(y, self.buffers, batch, training.solver)

        def add(rows: Tensor, step: solvers.StepBatches, into: Tensor, scale: float) -> None:
            plain = (
                algorithm_gradient(training.model, loss, rows, self.buffers, batch, self.gradients_taken)
                if loss
                else training.engine.gradient(rows, self.buffers, batch)
            )
            into.add_(plain if only is None else plain.mul_(only), alpha=scale)

        return solvers.compute_gradient(solvers.regularized(add, training.solver), y, (batch,))

    def descend(
        self,
        start: Tensor | None = None,
        *,
        pull: float | None = None,
        correction: Tensor | None = None,
        direction: Callable[..., Tensor] | None = None,
        batches: int = 1,
        loss: AlgorithmLoss | None = None,
        only: Tensor | None = None,
        steps: int | None = None,
    ) -> Tensor:
        """Run the local solver from `start`, by default the downloaded models, and return where it ends.

        `pull` draws it towards the downloaded models, and `correction` is added to every gradient.
        `direction(y, *batches)` replaces the gradient; `y` holds the first rows, those still working.
        `loss(y, batch)` replaces the loss, for one client at a time. Nothing moves but what the mask `only` flags.
        That is one row of flags for all clients, or a row for each.
        """
        training, y = self._training, empty_block(self.start).copy_(self.start if start is None else start)
        jobs, losses = self._jobs, None
        if steps is not None:
            if not (isinstance(steps, int | np.integer) and steps > 0):
                raise BadInput(f"block.descend got steps={steps!r:.40}. Give a whole number from 1.")
            jobs = jobs.copy()
            jobs["steps"] = steps
        if self._losses is None:
            losses = self._losses = y.new_zeros(len(y))
            self._loss_steps = jobs["steps"]
        pull = training.solver.mu + (training.pull if pull is None else pull)
        if correction is not None:  # it aims at the global objective, in which personal layers have no part
            correction = (correction * ~self.personal if training.model.personal else correction).expand_as(y)
        descent = Descent(jobs, training.solver, self.lr, pull, self.start, correction, losses)
        if direction is None and loss is None and only is None and batches == 1:
            self.gradients_taken += jobs["steps"]
            training.engine.descend(y, self.buffers, descent)
            return y

        def along_the_gradient(rows: Tensor, first: Batch, *_: Batch) -> Tensor:
            return self.gradient(rows, first, loss, only)

        along = direction or along_the_gradient
        if direction and training.is_users:
            along = counting_own_gradients(direction, self.gradients_taken)
        held = None if only is None else y.clone()

        def put_back(rows: Tensor) -> Tensor:
            moves = self._of_the_working(only, len(rows))
            if moves is None or held is None:
                return rows
            return rows.copy_(torch.where(moves.bool(), rows, held[: len(rows)]))

        def add(rows: Tensor, step: solvers.StepBatches, into: Tensor, scale: float) -> None:
            into.add_(along(put_back(rows), *step), alpha=scale)

        solvers.run_solver(y, descent, add, training.loader.steps(jobs, losses, batches))
        return put_back(y)

    def mean_losses(self) -> Array:
        """Over the steps of the first descent, from each step's first gradient."""
        if self._losses is None:
            return np.full(len(self._jobs), np.nan)
        return np.asarray(self._losses.cpu().numpy() / self._loss_steps)

    def copy_of_start(self) -> Tensor:
        return block_copy(self.start)

    def first_batch(self) -> Batch:
        return self._training.loader.first_batch(self._jobs)

    def personal_buffers(self) -> Buffers:
        """Those that each client keeps for itself, or else a copy of the block's."""
        return Buffers(*map(self.state, OWN_BUFFERS, self.buffers))

    @contextmanager
    def own_buffers(self) -> Iterator[None]:
        """Within this, training changes buffers that the client keeps and never sends."""
        shared, self.buffers = self.buffers, self.personal_buffers()
        yield
        if any(rows.numel() for rows in self.buffers):
            self.kept_buffers = dict(zip(OWN_BUFFERS, self.buffers, strict=True))
        self.buffers = shared

    def alone(self, row: int) -> "Block":
        """One of the clients, as it was before any training. Its gradients count for this block too."""
        block = Block(self._training, self.members.only(row), self.server)
        block.gradients_taken = self.gradients_taken[row : row + 1]
        return block

    def _of_the_working(self, mask: Tensor | None, working: int) -> Tensor | None:
        """A mask with a row for each client is cut to the first clients, who are still working."""
        if mask is None or mask.ndim == 0:
            return mask
        clients, size = self.start.shape
        has_rows = mask.ndim == 2 and len(mask) in (1, working, clients)
        if not (has_rows or mask.ndim == 1) or mask.shape[-1] not in (1, size):
            raise BadInput(
                f"The mask `only` has the shape {tuple(mask.shape)}. "
                f"Give it that of block.start, {(clients, size)}, or of one of its rows."
            )
        return mask[:working] if has_rows else mask

    def _column(self, values: Array) -> Tensor:
        return self._training.loader.store.put(values[:, None].astype(float))
