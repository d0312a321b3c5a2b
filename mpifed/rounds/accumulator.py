"""What a round collects: on each rank from its clients, and then from all ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import Weighting
from mpifed.errors import Diverged
from mpifed.models.model import Buffers
from mpifed.parallel.exact_sum import ExactSum, add_truncated
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.rounds.buffers import BufferMerge
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.uploads.aggregator import RoundContext


@dataclass(frozen=True)
class FinishedRound:
    """What the trace needs of a round's updates."""

    plan: RoundPlan
    weighting: Weighting
    losses: Array
    norms: Array
    records: dict[str, Array]


@dataclass(frozen=True)
class Totals:
    """The same on every rank."""

    update: Tensor | None
    """None if the server takes no step."""
    server: dict[str, Tensor]
    """The server's state, with this round's sums added."""
    buffers: Buffers
    finished: FinishedRound


class Accumulator:
    def __init__(self, setup: Setup, state: State, plan: RoundPlan, weighting: Weighting) -> None:
        weights, updates = state.weights, len(plan.used)
        self._state, self._plan, self._weights = state, plan, weighting.cohort.weights
        context = RoundContext(
            plan,
            weighting,
            weights.parameters[: setup.shared_size],
            state.server,
            setup.engine.adder or add_truncated,
        )
        self._aggregation = setup.aggregator.begin(context)
        merges_buffers = setup.model.has_buffers and setup.aggregator.merges_buffers and updates
        self._buffers = BufferMerge(weights.buffers, updates) if merges_buffers else None
        self._sums = {name: context.exact_sum(len(state.server[name])) for part in setup.parts for name in part.summed}
        self._losses, self._norms = np.zeros(updates), np.zeros(updates)
        self._records = {name: np.zeros(updates) for name in setup.runner.algorithm.records}

    def add(self, block: Block, update: Update) -> None:
        places = block.members.places
        norms = self._aggregation.add(places, update.delta)
        for name, rows in update.sums.items():
            norms[np.isinf(self._sums[name].add(rows, np.ones(len(rows))))] = np.inf
        for rows in update.state.values():
            norms[~rows.reshape(len(rows), -1).sum(1).isfinite().cpu().numpy()] = np.inf
        if self._buffers:
            downloaded = torch.stack([weights.buffers.floats for weights in block.members.downloads])
            norms[np.isinf(self._buffers.add(downloaded, block.buffers, self._weights[places]))] = np.inf
        self._norms[places], self._losses[places] = norms, block.mean_losses()
        for name, values in self._records.items():
            values[places] = update.records[name].flatten().tolist() if name in update.records else np.nan

    def add_up(self, reducer: Reducer, beside: Sequence[Array]) -> None:
        """The round's one Allreduce. The whole numbers `beside` are added up with it."""
        sums = [*self._aggregation.sums, *self._sums.values(), *([self._buffers.sum] if self._buffers else [])]
        others = (self._losses, self._norms, *self._records.values(), *beside)
        ExactSum.reduce(sums, reducer, beside=[*map(_as_integers, others)])

    def totals(self, reducer: Reducer) -> Totals:
        """On all ranks together."""
        if (unusable := np.isinf(self._norms)).any():
            raise Diverged(
                f"In round {self._plan.end.round}, the update of client {self._plan.used['client'][unusable][0]} "
                "is not finite, or beyond all use. Lower local.lr."
            )
        server = {
            name: kept + self._sums[name].value().to(kept.dtype) if name in self._sums else kept.clone()
            for name, kept in self._state.server.items()
        }
        buffers = self._buffers.result(reducer) if self._buffers else self._state.weights.buffers
        update = self._aggregation.result(reducer, server)
        # The trace holds many rounds at once, and their jobs in flight may be far more than those that ended.
        plan = replace(self._plan, end=ClockState(self._plan.end.round, self._plan.end.time))
        finished = FinishedRound(plan, self._aggregation.weighting, self._losses, self._norms, self._records)
        return Totals(update, server, buffers, finished)


def _as_integers(values: Array) -> Tensor:
    """A float is 0 on all ranks but one, so its bits pass unchanged through a sum of integers."""
    return torch.from_numpy(values.view(np.int64))
