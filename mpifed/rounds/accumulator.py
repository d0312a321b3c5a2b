"""What a round adds up: on each rank over its own clients, and then over all ranks in one Allreduce."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import Weighting
from mpifed.errors import Diverged
from mpifed.parallel.exact_sum import ExactSum, add_truncated
from mpifed.parallel.failures import DeferredFailure
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.rounds.node_sum import ALL_PLACES, NodeSum, NodeUpdate, Places, Upload
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.uploads.aggregator import RoundContext


@dataclass(frozen=True)
class FinishedRound:
    """What the trace records of a round. Each array has one entry for each update."""

    plan: RoundPlan
    weighting: Weighting
    losses: Array
    norms: Array
    records: dict[str, Array]


@dataclass(frozen=True)
class Totals:
    """What all ranks' updates come to. Every rank has the same totals."""

    updates: dict[int, NodeUpdate]
    """The update of each node that takes a step."""
    server: dict[str, Tensor]
    """The server's state, with this round's sums added."""
    finished: FinishedRound


class Accumulator:
    """One round's sums. Each update is added as soon as it is trained, so a rank need not hold its clients' updates."""

    def __init__(self, setup: Setup, state: State, plan: RoundPlan, weighting: Weighting) -> None:
        self._setup = setup
        self._state = state
        self._plan = plan
        self._weighting = weighting
        self.failure = DeferredFailure()
        """A failure in this rank's training, of which the Allreduce tells the others."""

        adder = setup.engine.adder or add_truncated
        self._node_sums: dict[int, NodeSum] = {}
        for node, places in _places_by_node(len(state.models), plan.used).items():
            model = state.models[node]
            parameters = model.parameters[: setup.shared_size]
            context = RoundContext(plan, weighting, parameters, state.server, adder, partial(_download, state, plan))
            self._node_sums[node] = NodeSum(setup, context, model.buffers, places)

        updates = len(plan.used)
        self._server_sums = {
            name: ExactSum(state.server[name].numel(), updates, state.weights.parameters.device, adder)
            for part in setup.parts
            for name in part.summed
        }
        self._losses = np.zeros(updates)
        self._norms = np.zeros(updates)
        self._records = {name: np.zeros(updates) for name in setup.runner.algorithm.records}

    def receive(self, block: Block, sent: Update) -> Update:
        """Return what is to be added and kept of a block's updates, once the algorithm has worked on them."""
        runner = self._setup.runner
        if not runner.receives:
            return sent
        # The trace has the norm of what a client sent.
        self._norms[block.members.places] = torch.linalg.vector_norm(sent.delta, dim=1).cpu().numpy()
        return runner.receive(block, sent, self._weighting.cohort, self._state.weights.parameters, self._state.server)

    def add(self, block: Block, update: Update) -> None:
        """Add a block's updates. One that is not finite in any of its parts gets an infinite norm."""
        members = block.members
        upload = Upload(
            places=members.places,
            deltas=update.delta,
            nodes=members.jobs["node"],
            masks=self._setup.pipeline.masks(block),
            buffers=block.buffers,
            buffer_masks=self._setup.pipeline.buffer_masks(block),
            downloads=members.downloads,
        )
        norms = self._add_to_nodes(upload)
        if self._setup.runner.receives:
            norms = np.where(np.isinf(norms), np.inf, self._norms[members.places])

        for name, rows in update.sums.items():
            sum_norms = self._server_sums[name].add(rows.reshape(len(rows), -1), np.ones(len(rows)))
            norms[np.isinf(sum_norms)] = np.inf
        for rows in update.state.values():
            is_finite = rows.reshape(len(rows), -1).sum(1).isfinite()
            norms[~is_finite.cpu().numpy()] = np.inf

        self._norms[members.places] = norms
        self._losses[members.places] = block.mean_losses()
        for name, values in self._records.items():
            values[members.places] = update.records[name].flatten().tolist() if name in update.records else np.nan

    def allreduce(self, reducer: Reducer, beside: Sequence[Array]) -> None:
        """Add everything up over the ranks, and with it the arrays of whole numbers `beside`, in place."""
        exact_sums = [exact_sum for node_sum in self._node_sums.values() for exact_sum in node_sum.exact_sums]
        exact_sums += self._server_sums.values()
        # An update's numbers are 0 on all ranks but one, so their bits pass unchanged through a sum of integers.
        arrays = (self._losses, self._norms, *self._records.values(), self.failure.count, *beside)
        integers = [torch.from_numpy(values.view(np.int64)) for values in arrays]
        ExactSum.reduce(exact_sums, reducer, beside=integers)

    def totals(self, reducer: Reducer) -> Totals:
        """Return the totals, or raise any rank's failure on all. All ranks call this together, after `allreduce`."""
        self.failure.raise_on_all(reducer.world.allgather)
        self._check_updates_are_finite()

        server = self._server_with_sums()
        weighting = self._weighting
        updates = {}
        for node, node_sum in self._node_sums.items():
            node_update = node_sum.result(reducer, server)
            if node_update is not None:
                updates[node] = node_update
            weighting = node_sum.numerator.weighting  # a robust rule knows only now whom it has left out
        # The step, or the next edge round, needs the room.
        self._node_sums.clear()
        self._server_sums.clear()

        # The trace holds many rounds at once, and their jobs in flight may be far more than those that ended.
        end = self._plan.end
        plan = replace(self._plan, end=ClockState(end.round, end.time))
        return Totals(updates, server, FinishedRound(plan, weighting, self._losses, self._norms, self._records))

    def _add_to_nodes(self, upload: Upload) -> Array:
        """Add each update to the sum of its node, and return their norms."""
        if len(self._state.models) == 1:
            return self._node_sums[0].add(upload)
        norms = np.zeros(len(upload.nodes))
        for node in np.unique(upload.nodes).tolist():
            rows = np.flatnonzero(upload.nodes == node)
            norms[rows] = self._node_sums[node].add(upload.take(rows))
        return norms

    def _check_updates_are_finite(self) -> None:
        is_unusable = np.isinf(self._norms)
        if is_unusable.any():
            client = self._plan.used["client"][is_unusable][0]
            raise Diverged(
                f"In round {self._plan.end.round}, the update of client {client} is not finite, or too large to add. "
                "Lower local.lr."
            )

    def _server_with_sums(self) -> dict[str, Tensor]:
        """Return a copy of the server's state with the sums added. The round may yet be abandoned."""
        server = {}
        for name, vector in self._state.server.items():
            if name in self._server_sums:
                server[name] = vector + self._server_sums[name].value(vector.dtype).view_as(vector)
            else:
                server[name] = vector.clone()
        return server


def _download(state: State, plan: RoundPlan, place: int) -> Tensor:
    job = plan.used[place]
    return state.version(int(job["started"])).models[int(job["node"])].parameters


def _places_by_node(node_count: int, jobs: Array) -> dict[int, Places]:
    """Return the places of each node's updates. A lone node has its sum even in an empty round, for privacy's noise."""
    if node_count == 1:
        return {0: ALL_PLACES}
    nodes = jobs["node"]
    return {node: np.flatnonzero(nodes == node) for node in np.unique(nodes).tolist()}
