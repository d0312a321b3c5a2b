"""A block of clients, as an algorithm sees it: [clients, parameters] tensors, the longest job first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms import solvers
from mpifed.algorithms.solvers import Gradient, Step
from mpifed.engine.base import Batch, Engine, aligned, block_copy
from mpifed.engine.feed import Feed
from mpifed.engine.gram import GramForm
from mpifed.experiment.learning import Local, Sgd
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array

OWN_BUFFERS = ("_real_buffers", "_whole_buffers")


@dataclass(frozen=True)
class Tools:
    """What all blocks of a run work with."""

    model: Model
    engine: Engine
    feed: Feed
    local: Local
    pull: float
    shares: Array
    gram: GramForm | None

    def gram_spans(self, jobs: Array) -> Array:
        return self.gram.spans(jobs) if self.gram else np.zeros(len(jobs), np.int64)


class Block:
    def __init__(
        self,
        tools: Tools,
        jobs: Array,
        normalizers: Array,
        start: Tensor,
        server: Mapping[str, Tensor],
        states: Sequence[Mapping[str, Array]],
    ) -> None:
        self.clients: Array = jobs["client"]
        self.start = start
        """The models that the clients downloaded."""
        self.server = server
        self.lr = tools.local.rate(int(jobs["started"][0]))
        self._losses = start.new_zeros(len(jobs))
        self.kept_buffers: dict[str, Tensor] = {}
        self._tools, self._jobs, self._normalizers, self._states = tools, jobs, normalizers, states
        self._descents, self._wants_loss = 0, False

    @property
    def steps(self) -> Tensor:
        return self._column(self._jobs["steps"])

    @property
    def normalizers(self) -> Tensor:
        return self._column(self._normalizers)

    @property
    def shares(self) -> Tensor:
        """Each client's weight P among all clients."""
        return self._column(self._tools.shares[self.clients])

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        """A copy of what each client kept. One that kept nothing gets its row of `default`, or zeros."""
        rows = torch.zeros_like(self.start) if default is None else default.clone()
        for row, state in zip(rows.split(1), self._states, strict=True):
            if name in state:
                row.copy_(torch.from_numpy(state[name]))
        return rows

    def gradient(self, y: Tensor, batch: Batch) -> Tensor:
        """The gradient of the batch's mean loss, clipped and with weight decay as `[local]` says."""
        return solvers.evaluated(self._objective_gradient(), block_copy(y) if y is self.start else aligned(y), (batch,))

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
        local, y = self._tools.local, block_copy(self.start if start is None else start)
        gradient = self._objective_gradient() if direction is None else _following(direction)
        gradient = solvers.pulled(gradient, local.mu + (self._tools.pull if pull is None else pull), self.start)
        if correction is not None:
            gradient = solvers.corrected(gradient, correction.expand_as(y))
        if not isinstance(local, Sgd):
            solvers.adamw(y, gradient, self._steps(batches), self.lr, local.weight_decay)
        elif gradient == self._loss_gradient and not local.momentum:
            self._descend_plainly(y, batches, local.within_round_decay)
        else:
            solvers.sgd(y, gradient, self._steps(batches), self.lr, local)
        return y

    def mean_losses(self) -> Array:
        """Over the steps of the first descent, from each step's first gradient."""
        return np.asarray(self._losses.cpu().numpy() / (self._jobs["steps"] if self._descents else np.nan))

    def first_batch(self) -> Batch:
        return next(self._tools.feed.training_batches(self._jobs, self._jobs["steps"].clip(max=1)))

    @contextmanager
    def own_buffers(self) -> Iterator[None]:
        """Within this, the model's buffers are the client's own, which it keeps and never sends."""
        model = self._tools.model
        shared = model.read_buffers()
        self.load_own_buffers()
        yield
        if model.has_buffers:
            own = model.read_buffers()
            self.kept_buffers = dict(zip(OWN_BUFFERS, (own.real[None], own.whole[None]), strict=True))
        model.write_buffers(shared)

    def load_own_buffers(self) -> None:
        # A model with buffers runs on the single engine, so the block is one client.
        if OWN_BUFFERS[0] in (state := self._states[0]):
            self._tools.model.write_buffers(
                Buffers(*(torch.from_numpy(state[name]).to(self.start.device) for name in OWN_BUFFERS))
            )

    def _column(self, values: Array) -> Tensor:
        return self._tools.feed.store.put(values[:, None].astype(float))

    def _descend_plainly(self, y: Tensor, batches: int, decay: float) -> None:
        gram, span = self._tools.gram, int(self._tools.gram_spans(self._jobs[:1])[0])
        with gram.training(y, self.clients, span) if gram and span else nullcontext() as engine:
            steps = self._steps(batches, numbered=bool(span))
            solvers.fused_sgd(y, partial(self._loss_gradient, engine=engine), steps, self.lr, decay)

    def _steps(self, batches: int, numbered: bool = False) -> Iterator[Step]:
        self._descents += 1
        stream = self._tools.feed.training_batches(self._jobs, self._jobs["steps"] * batches, numbered)
        while step := tuple(islice(stream, batches)):
            self._wants_loss = self._descents == 1
            yield step

    def _objective_gradient(self) -> Gradient:
        local, gradient = self._tools.local, self._loss_gradient
        clipped = solvers.clipped(gradient, local.clip_norm) if local.clip_norm else gradient
        return solvers.pulled(clipped, local.weight_decay) if isinstance(local, Sgd) else clipped

    def _loss_gradient(self, y: Tensor, step: Step, into: Tensor, scale: float, engine: Engine | None = None) -> None:
        losses = self._losses[: y.size(0)] if self._wants_loss else None
        self._wants_loss = False
        (engine or self._tools.engine).add_gradient(y, step[0], into, scale, losses)


def _following(direction: Callable[..., Tensor]) -> Gradient:
    def gradient(y: Tensor, step: Step, into: Tensor, scale: float) -> None:
        into.add_(direction(y, *step), alpha=scale)

    return gradient
