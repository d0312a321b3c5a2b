"""The work behind a block's methods. It is kept apart so that `Block` imports without torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.client_losses import mean_training_losses
from mpifed.algorithms.users.charging import counting_own_gradients
from mpifed.engine import solvers
from mpifed.engine.algorithm_loss import AlgorithmLoss, algorithm_gradient
from mpifed.engine.alignment import aligned, block_copy, empty_block
from mpifed.engine.base import Batch, Descent, Engine
from mpifed.engine.loader import BatchLoader
from mpifed.errors import BadInput
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers, Model, Weights
from mpifed.models.personal import matching
from mpifed.models.stacked_weights import StackedWeights
from mpifed.ragged import Array

Direction = Callable[..., Tensor]
"""Called as `direction(y, *batches)`, it returns what the solver takes in place of the gradient."""


@dataclass(frozen=True)
class LocalTraining:
    """What all blocks of a rank have in common."""

    model: Model
    engine: Engine
    loader: BatchLoader
    solver: SolverSettings
    pull: float
    """The algorithm's own, which is added to `local.mu`."""
    shares: Array
    """P, each client's weight among all clients."""
    is_users: bool
    """Whether the algorithm is a user's, whose gradients must be counted with care."""
    engine_for: Callable[[Array], Engine] | None = None
    """Gives the engine for some jobs, if they may hold less than the whole model."""

    def of_jobs(self, jobs: Array) -> "LocalTraining":
        """Return the training of a block with those jobs."""
        return replace(self, engine=self.engine_for(jobs)) if self.engine_for else self

    def on_device(self, values: Array) -> Tensor:
        return self.loader.store.put(values)

    def stack(self, downloads: Sequence[Weights]) -> tuple[Tensor, Buffers]:
        """Return the downloaded parameters and buffers, with a row for each client."""
        if isinstance(downloads, StackedWeights):
            return downloads.parameters, Buffers(*(rows.clone() for rows in downloads.buffers))
        first = downloads[0]
        if not self.model.personal and all(weights is first for weights in downloads):
            return first.parameters.expand(len(downloads), -1), first.buffers.repeated(len(downloads))
        parameters = torch.stack([weights.parameters for weights in downloads])
        floats = torch.stack([weights.buffers.floats for weights in downloads])
        integers = torch.stack([weights.buffers.integers for weights in downloads])
        return parameters, Buffers(floats, integers)

    def overwrite(self, rows: Tensor, which: list[int], values: list[Array]) -> None:
        """Write each of the values into its row. A value broadcasts, as one number does over a whole vector."""
        stacked = torch.from_numpy(np.stack(values)).to(rows.device, rows.dtype, non_blocking=True)
        missing_axes = (1,) * (rows.ndim - stacked.ndim)
        rows[self.on_device(np.array(which))] = stacked.view(len(which), *missing_axes, *stacked.shape[1:])

    def aligned_copy(self, rows: Tensor, like: Tensor) -> Tensor:
        """Return `rows` in a new block shaped as `like` is, whose rows are aligned as the engines need them."""
        return empty_block(like).copy_(rows)

    def personal_mask(self, start: Tensor) -> Tensor:
        """Flag the personal parameters, which come after the shared ones."""
        return torch.arange(start.shape[1], device=start.device) >= self.model.layout.shared_sizes[0]

    def mask_by_name(self, start: Tensor, patterns: Sequence[str]) -> Tensor:
        """Flag the parameters whose names match one of the patterns."""
        names = matching(self.model.module, patterns, "block.mask")
        flags = start.new_zeros(start.shape[1], dtype=torch.bool)
        for name, view in self.model.layout.named(flags).items():
            view.fill_(name in names)
        return flags

    def gradient(
        self,
        y: Tensor,
        start: Tensor,
        buffers: Buffers,
        batch: Batch,
        loss: AlgorithmLoss | None,
        only: Tensor | None,
        taken: Array,
    ) -> Tensor:
        """Do the work of `Block.gradient`, and add each client's backward passes to `taken`."""
        if loss is not None and self.engine_for:
            raise BadInput(
                "The algorithm's own loss runs the whole model, and [capacity] gives some clients less. "
                "Use model.loss, or set capacity.kind = full."
            )
        # The rows of `start` may all be views of one vector, and a module may write to its own weights.
        is_of_start = y.untyped_storage().data_ptr() == start.untyped_storage().data_ptr()
        y = block_copy(y) if is_of_start else aligned(y.to(start.dtype))
        mask = None if only is None else _mask_of_working(only, len(y), start)
        if loss is None:
            taken[: len(y)] += self.solver.passes
        if loss is None and mask is None and not self.solver.sam_radius:
            return self.engine.gradient(y, buffers, batch, self.solver)

        def add_loss_gradient(used: Buffers, rows: Tensor, _: solvers.StepBatches, into: Tensor, scale: float) -> None:
            if loss is None:
                gradient = self.engine.gradient(rows, used, batch)
            else:
                gradient = algorithm_gradient(self.model, loss, rows, used, batch, taken)
            if mask is not None:
                gradient.mul_(mask)  # before clipping, so that only what moves counts in the norm
            into.add_(gradient, alpha=scale)

        add: solvers.AddGradient = partial(add_loss_gradient, buffers)
        if self.solver.sam_radius:
            # The second pass changes only copies, so that BatchNorm's statistics see each batch once.
            copies = Buffers(buffers.floats.clone(), buffers.integers.clone())
            add = solvers.sharpness_aware(add, partial(add_loss_gradient, copies), self.solver.sam_radius)
        return solvers.compute_gradient(solvers.regularized(add, self.solver), y, (batch,))

    def solver_state(self, states: Sequence[Mapping[str, Array]], like: Tensor) -> dict[str, Tensor]:
        """Return what each client kept of the solver's state. It starts at zero."""
        kept = {}
        for name in solvers.state_names(self.solver):
            if name == solvers.STEPS_TAKEN:
                kept[name] = torch.tensor([int(state.get(name, 0)) for state in states])
                continue
            kept[name] = empty_block(like).zero_()
            holders = [row for row, state in enumerate(states) if name in state]
            if holders:
                self.overwrite(kept[name], holders, [states[row][name] for row in holders])
        return kept

    def losses(self, y: Tensor, buffers: Buffers, jobs: Array) -> Tensor:
        """Do the work of `Block.loss`."""
        if self.model.static:
            raise BadInput("block.loss evaluates a model, and model.static_norm leaves it no statistics. Remove one.")
        y = y.detach().to(self.model.dtype)
        engine_for = self.engine_for or (lambda _: self.engine)
        return self.on_device(mean_training_losses(engine_for, self.loader, self.model.task, y, buffers, jobs))

    def descent(
        self,
        jobs: Array,
        lr: float,
        start: Tensor,
        pull: float | None,
        correction: Tensor | None,
        losses: Tensor | None,
        state: dict[str, Tensor] | None,
    ) -> Descent:
        """Describe a descent to the engine or the solver. `pull` replaces the algorithm's own."""
        pull = self.solver.mu + (self.pull if pull is None else pull)
        if correction is not None:
            if self.model.personal:
                # A correction aims at the global objective, in which personal layers have no part.
                correction = correction * ~self.personal_mask(start)
            correction = correction.expand_as(start)
        return Descent(jobs, self.solver, lr, pull, start, correction, losses, state)

    def counted(self, direction: Direction, taken: Array) -> Direction:
        """Return the direction, made to count in `taken` the gradients that a user's code works out by itself."""
        return counting_own_gradients(direction, taken) if self.is_users else direction

    def follow(self, y: Tensor, descent: Descent, direction: Direction, batches: int, only: Tensor | None) -> None:
        """Move `y` along `direction` with the local solver, drawing that many batches for each step."""
        at_first = None if only is None else y.clone()

        def hold_still(rows: Tensor) -> None:
            """Undo any move outside the mask, such as one by weight decay or by the pull."""
            if only is not None and at_first is not None:
                moves = _mask_of_working(only, len(rows), y).bool()
                rows.copy_(torch.where(moves, rows, at_first[: len(rows)]))

        def add_direction(rows: Tensor, step: solvers.StepBatches, into: Tensor, scale: float) -> None:
            hold_still(rows)
            into.add_(direction(rows, *step), alpha=scale)

        solvers.run_solver(y, descent, add_direction, self.loader.steps(descent.jobs, descent.losses, batches))
        hold_still(y)


def _mask_of_working(mask: Tensor, working: int, block: Tensor) -> Tensor:
    """Return the mask `only` for the block's first clients, who are still working."""
    if mask.ndim == 0:
        return mask
    clients, size = block.shape
    has_rows = mask.ndim == 2 and len(mask) in (1, working, clients)
    if not (has_rows or mask.ndim == 1) or mask.shape[-1] not in (1, size):
        raise BadInput(
            f"The mask `only` has the shape {tuple(mask.shape)}. "
            f"Give it that of block.start, {(clients, size)}, or of one of its rows."
        )
    return mask[:working] if has_rows else mask
