"""The sum of the updates that are for one model: a numerator and a denominator.

Coordinate j of the model's update is

    U_j = sum_i c_i Delta_ij / sum_i p_i

over the updates i that are for this model and hold that coordinate. It is 0 where none does. This is the averaging of
HeteroFL (Diao, Ding and Tarokh, 2021), with any algorithm's coefficients c. Where every update is whole and is for the
same model, the weights p add up to 1 and nothing is divided.

Only a weighted sum has such a denominator. So a part that brings masks must conflict with the traits PRIVATE and
ROBUST, as NO_SINGLE_SERVER does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpifed.models.model import Buffers, Weights
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.rounds.buffer_merge import BufferMerge, mixed
from mpifed.rounds.setup import Setup
from mpifed.uploads.aggregator import RoundContext

Places = Array | slice
"""Some of a round's updates, as an index into its arrays."""
ALL_PLACES = slice(None)


class Upload(NamedTuple):
    """Some clients' updates, as they reach the server. Every field has one row for each."""

    places: Array
    """Among the round's updates."""
    deltas: Tensor
    """The differences that are sent, in the shared coordinates."""
    nodes: Array
    """The model that each is for."""
    masks: Tensor | None
    """The coordinates that each holds. With None, each holds all."""
    buffers: Buffers
    """As they are after training."""
    buffer_masks: Tensor | None
    """The float buffers that each holds, likewise."""
    downloads: Sequence[Weights]
    """The models that the clients started from."""

    def take(self, rows: Array) -> "Upload":
        """Return the updates in those rows."""
        return Upload(
            places=self.places[rows],
            deltas=self.deltas[rows],
            nodes=self.nodes[rows],
            masks=None if self.masks is None else self.masks[rows],
            buffers=Buffers(self.buffers.floats[rows], self.buffers.integers[rows]),
            buffer_masks=None if self.buffer_masks is None else self.buffer_masks[rows],
            downloads=[self.downloads[row] for row in rows],
        )


class NodeUpdate(NamedTuple):
    """What a round's updates come to, for one node."""

    places: Places
    """The updates that went into it."""
    update: Tensor
    """U, in the shared coordinates."""
    buffers: Buffers
    held: Tensor | None = None
    """The coordinates that some update holds. With None, all are held."""


class NodeSum:
    """One node's sums in one round: first of this rank's updates and then, after the Allreduce, of all."""

    def __init__(self, setup: Setup, context: RoundContext, buffers: Buffers, places: Places) -> None:
        """`buffers` are those of the node's model, and `places` the updates that are for it."""
        self._places = places
        self._old_buffers = buffers
        self._parameters = context.parameters
        self._steps_when_empty = setup.runner.algorithm.steps_when_empty
        self._buffer_mixing = setup.runner.algorithm.buffer_mixing
        self._factors = context.weighting.factors
        self._weights = context.weighting.cohort.weights
        self._node_weight = 1.0 if places is ALL_PLACES else float(self._weights[places].sum())

        self.numerator = setup.aggregator.begin(context)
        self._held = setup.aggregator.held(context)
        self.exact_sums: list[ExactSum] = list(self.numerator.sums)
        """All that the Allreduce must add up."""

        self._denominator: ExactSum | None = None
        if setup.pipeline.has_masks:
            self._denominator = context.exact_sum(setup.shared_size)
            self.exact_sums.append(self._denominator)

        self._buffer_merge: BufferMerge | None = None
        if setup.model.has_buffers and setup.aggregator.merges_buffers and len(self._weights):
            self._buffer_merge = BufferMerge(buffers, len(self._weights), setup.pipeline.has_masks)
            self.exact_sums += self._buffer_merge.sums

    def add(self, upload: Upload) -> Array:
        """Add updates that are for this node, and return their norms. One that cannot be used has infinity."""
        deltas = upload.deltas
        if self._denominator and upload.masks is not None:
            deltas = torch.where(upload.masks, deltas, 0)
            self._denominator.add(upload.masks.double(), self._weights[upload.places])
        norms = self.numerator.add(upload.places, deltas)

        if self._buffer_merge:
            downloaded = torch.stack([model.buffers.floats for model in upload.downloads])
            weights = self._weights[upload.places] / self._node_weight
            buffer_norms = self._buffer_merge.add(downloaded, upload.buffers, weights, upload.buffer_masks)
            norms[np.isinf(buffer_norms)] = np.inf
        return norms

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> NodeUpdate | None:
        """Return the node's update, or None if it takes no step. All ranks call this together, after the Allreduce."""
        buffers = self._new_buffers(reducer)
        numerator = self.numerator.result(reducer, server)
        if numerator is None:
            if not self._steps_when_empty:
                return None
            numerator = torch.zeros_like(self._parameters)
        held = self._denominator.value() > 0 if self._denominator else self._held
        return NodeUpdate(self._places, self._divided(numerator), buffers, held)

    def _new_buffers(self, reducer: Reducer) -> Buffers:
        if not self._buffer_merge:
            return self._old_buffers
        merged = self._buffer_merge.result(reducer)
        if self._buffer_mixing is None:
            return merged
        return mixed(self._old_buffers, merged, self._buffer_mixing * float((self._weights * self._factors).sum()))

    def _divided(self, numerator: Tensor) -> Tensor:
        if self._denominator:
            denominator = self._denominator.value()
            return torch.where(denominator > 0, numerator / denominator, 0).to(numerator.dtype)
        if self._places is ALL_PLACES:
            return numerator
        return numerator / self._node_weight
