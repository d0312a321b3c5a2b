"""A block of clients, as an algorithm sees it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.local_training import Direction, LocalTraining
    from mpifed.engine.algorithm_loss import AlgorithmLoss
    from mpifed.engine.base import Batch
    from mpifed.models.model import Buffers, Weights

ClientState = Mapping[str, Array]
"""What one client keeps between rounds, by name."""
PERSONAL_LAYERS = ("model.parameters", "model.floats", "model.integers")
"""The names of the client state that holds the personal end of each of the model's vectors."""
OWN_BUFFERS = ("buffers.floats", "buffers.integers")
"""The names of the client state that holds the buffers of a client's own model."""


@dataclass(frozen=True)
class Members:
    """A block's clients. Each field has one entry for each, with the longest job first."""

    places: Array
    """Where each client stands among the round's updates."""
    jobs: Array
    normalizers: Array
    downloads: Sequence[Weights]
    states: Sequence[ClientState]

    def only(self, row: int) -> Members:
        """Return the members of a block that has just that client."""
        return Members(*(values[row : row + 1] for values in vars(self).values()))


class Block:
    """Some clients that train together. Tensors have a row of flat parameters for each, and rows must not interact.

    Attributes:
        start (Tensor): The downloaded models. Do not change them.
        server (Mapping): The server's vectors as downloaded, by the names in `Algorithm.server_state`. Nor these.
        clients (ndarray): The clients' numbers.
        round (int): The round in which they started.
        lr (float): That round's local learning rate.

    Examples:
        >>> class BiasesOnly(mpifed.Algorithm):
        ...     def train(self, block):
        ...         return mpifed.Update(block.descend(only=block.mask("bias")) - block.start)
        >>> one, two = (mpifed.run({"rounds": n}, algorithm=BiasesOnly(), out=f"runs/{n}").state_dict() for n in (1, 2))
        >>> one["weight"].equal(two["weight"]), one["bias"].equal(two["bias"])
        (True, False)
    """

    def __init__(self, training: LocalTraining, members: Members, server: Mapping[str, Tensor]) -> None:
        self._training = training.of_jobs(members.jobs)
        self._jobs = members.jobs
        self.members = members
        self.server = server
        self.clients: Array = self._jobs["client"].copy()
        self.round = int(self._jobs["started"][0])
        self.lr = training.solver.rate(self.round)
        self.start, self.buffers = training.stack(members.downloads)
        if training.model.personal:
            self._put_in_personal_layers()

        self.kept_buffers: dict[str, Tensor] = {}
        """The client state that `own_buffers` leaves."""
        self.keeps_solver_state = training.solver.keep_state
        self.solver_state: dict[str, Tensor] = {}
        """The client state that `descend` leaves, if the solver's is kept."""
        self.gradients_taken: Array = np.zeros(len(self._jobs), np.int64)
        self._loss_sums: Tensor | None = None
        self._loss_steps = self._jobs["steps"]
        self._noise_draws = 0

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
        """Each client's weight P among all clients, as a column."""
        return self._column(self._training.shares[self._jobs["client"]])

    @property
    def personal(self) -> Tensor:
        """A mask of the parameters that stay on the client."""
        return self._training.personal_mask(self.start)

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Return views of flat parameters, shaped [clients, ...], by their names in the model."""
        return self._training.model.layout.named(rows)

    def mask(self, *patterns: str) -> Tensor:
        """Return a mask of the parameters whose names match. The patterns are like those of `model.personal`."""
        return self._training.mask_by_name(self.start, patterns)

    def noise(self) -> Tensor:
        """Return standard normal values shaped like `start`. Each client has its own, which are new at each call."""
        self._noise_draws += 1
        keys = derive(self._jobs["key"], Purpose.ALGORITHM, self._noise_draws).tolist()
        rows = [generator(key).standard_normal(self.start.shape[1]) for key in keys]
        return self._training.on_device(np.array(rows))

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        """Return a copy of what each client kept. One that kept nothing gets its row of `default`, or zeros."""
        rows = self.start.new_zeros(self.start.shape) if default is None else default.clone()
        states = self.members.states
        holders = [row for row, state in enumerate(states) if name in state]
        if holders:
            self._training.overwrite(rows, holders, [states[row][name] for row in holders])
        return rows

    def gradient(
        self, y: Tensor, batch: Batch, loss: AlgorithmLoss | None = None, only: Tensor | None = None
    ) -> Tensor:
        """Return the gradient of the batch's mean loss, or of `loss`, with `[local]`'s SAM, clipping and decay."""
        if y.shape != (len(batch.counts), self.start.shape[1]):
            raise BadInput(
                f"block.gradient got rows of shape {tuple(y.shape)} for a batch of {len(batch.counts)} clients with "
                f"{self.start.shape[1]} parameters. Give it one row for each client that is still working."
            )
        return self._training.gradient(y, self.start, self.buffers, batch, loss, only, self.gradients_taken)

    def loss(self, y: Tensor) -> Tensor:
        """Return each client's mean loss on all of its training samples, as a column. It is evaluation, and so is free.

        Args:
            y: One model for all clients, or a row for each. They run with the block's buffers as those are now.
        """
        if y.shape not in (self.start.shape, self.start.shape[1:]):
            raise BadInput(
                f"block.loss got a model of shape {tuple(y.shape)}. "
                f"Give it that of block.start, {tuple(self.start.shape)}, or of one of its rows."
            )
        return self._training.losses(y.expand_as(self.start), self.buffers, self._jobs)[:, None]

    def descend(
        self,
        start: Tensor | None = None,
        *,
        pull: float | None = None,
        correction: Tensor | None = None,
        direction: Direction | None = None,
        batches: int = 1,
        loss: AlgorithmLoss | None = None,
        only: Tensor | None = None,
        steps: int | None = None,
    ) -> Tensor:
        """Run the local solver, and return where it ends.

        Args:
            start: Where it begins. The default is the downloaded models.
            pull: How strongly it is drawn towards the downloaded models, in place of `Algorithm.pull`.
            correction: What is added to every gradient.
            direction: `direction(y, *batches)` replaces the gradient. `y` holds the first rows, those still working.
            batches: How many batches `direction` gets in each step.
            loss: `loss(y, batch)` replaces the loss, for one client at a time.
            only: A mask of what may move: one row of flags for all clients, or a row for each.
            steps: How many steps every client takes, in place of its own number.
        """
        training = self._training
        y = training.aligned_copy(self.start if start is None else start, like=self.start)
        jobs = self._jobs if steps is None else self._jobs_of(steps)
        losses = self._claim_loss_sums(jobs)
        descent = training.descent(jobs, self.lr, self.start, pull, correction, losses, self._claim_solver_state())

        if direction is not None:
            training.follow(y, descent, training.counted(direction, self.gradients_taken), batches, only)
        elif loss is not None or only is not None or batches != 1 or training.solver.sam_radius:
            training.follow(y, descent, lambda rows, batch, *_: self.gradient(rows, batch, loss, only), batches, only)
        else:
            # An engine takes a plain descent whole, which is far faster.
            self.gradients_taken += jobs["steps"]
            training.engine.descend(y, self.buffers, descent)
        return y

    def copy_of_start(self) -> Tensor:
        """Return a copy of `start` that may be changed, and that `gradient` takes without copying it again."""
        return self._training.aligned_copy(self.start, like=self.start)

    def first_batch(self) -> Batch:
        """Return the batch of each client's first step."""
        return self._training.loader.first_batch(self._jobs)

    @contextmanager
    def own_buffers(self) -> Iterator[None]:
        """Within this, training changes buffers that each client keeps for itself and never sends."""
        shared = self.buffers
        self.buffers = self.personal_buffers()
        yield
        if any(rows.numel() for rows in self.buffers):
            self.kept_buffers = dict(zip(OWN_BUFFERS, self.buffers, strict=True))
        self.buffers = shared

    def personal_buffers(self) -> Buffers:
        """Return the buffers that each client keeps for itself, or else a copy of the block's."""
        floats, integers = map(self.state, OWN_BUFFERS, self.buffers)
        return self.buffers._replace(floats=floats, integers=integers)

    def has_changed_shared_buffers(self) -> bool:
        """Return whether training has changed a buffer that goes back to the server."""
        _, downloaded = self._training.stack(self.members.downloads)
        _, *shared_sizes = self._training.model.layout.shared_sizes
        return not all(
            now[:, :size].allclose(before[:, :size], rtol=0, atol=0, equal_nan=True)
            for now, before, size in zip(self.buffers, downloaded, shared_sizes, strict=True)
        )

    def mean_losses(self) -> Array:
        """Return each client's mean loss over the block's first descent. Each step counts with its first gradient."""
        if self._loss_sums is None:
            return np.full(len(self._jobs), np.nan)
        return np.asarray(self._loss_sums.cpu().numpy() / self._loss_steps)

    def alone(self, row: int) -> Block:
        """Return a block of one of the clients, as it was before any training. Its gradients count here too."""
        block = Block(self._training, self.members.only(row), self.server)
        block.gradients_taken = self.gradients_taken[row : row + 1]
        return block

    def trained_row(self, row: int) -> Block:
        """Return a block of one of the clients, with copies of what training has left in this one."""
        rows = slice(row, row + 1)
        block = self.alone(row)
        block.buffers = self.buffers.row(row).repeated(1)
        block.kept_buffers = {name: values[rows].clone() for name, values in self.kept_buffers.items()}
        block._loss_sums = None if self._loss_sums is None else self._loss_sums[rows]
        block._loss_steps = self._loss_steps[rows]
        return block

    def _put_in_personal_layers(self) -> None:
        shared_sizes = self._training.model.layout.shared_sizes
        for name, rows, shared in zip(PERSONAL_LAYERS, (self.start, *self.buffers), shared_sizes, strict=True):
            rows[:, shared:] = self.state(name, default=rows[:, shared:])

    def _jobs_of(self, steps: int) -> Array:
        """Return a copy of the jobs in which each has that many steps."""
        if not (isinstance(steps, int | np.integer) and steps > 0):
            raise BadInput(f"block.descend got steps={steps!r:.40}. Give a whole number from 1.")
        jobs = self._jobs.copy()
        jobs["steps"] = steps
        return jobs

    def _claim_loss_sums(self, jobs: Array) -> Tensor | None:
        """Return where the block's first descent adds up its losses, and None for any later one."""
        if self._loss_sums is not None:
            return None
        self._loss_sums = self.start.new_zeros(len(jobs))
        self._loss_steps = jobs["steps"]
        return self._loss_sums

    def _claim_solver_state(self) -> dict[str, Tensor] | None:
        """Return the state that the solver goes on from, or None if it starts afresh."""
        if not self.keeps_solver_state:
            return None
        if self.solver_state:
            raise BadInput(
                "The algorithm runs the solver more than once in a job, and a client keeps only one state. "
                "Remove local.keep_state."
            )
        self.solver_state = self._training.solver_state(self.members.states, like=self.start)
        return self.solver_state

    def _column(self, values: Array) -> Tensor:
        return self._training.on_device(values[:, None].astype(float))
