"""The edges' models within one round of the cloud."""

from dataclasses import replace

import torch
from torch.nn import functional

from mpifed.models.model import Buffers, Weights
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.rounds.accumulator import Totals
from mpifed.rounds.buffer_merge import BufferMerge
from mpifed.rounds.node_sum import ALL_PLACES, NodeUpdate
from mpifed.rounds.state import State


class EdgeModels:
    """Each edge's difference from the cloud's model, and its buffers. Every rank holds all of them."""

    def __init__(self, cloud: State, edges: int) -> None:
        self._cloud = cloud
        self._edges = edges
        self._moved: dict[int, NodeUpdate] = {}

    def as_state(self) -> State:
        """Return the state that the next edge round starts from, with a node for each edge."""
        start = self._cloud.weights
        models = [start] * self._edges
        for edge, moved in self._moved.items():
            personal_size = len(start.parameters) - len(moved.update)
            models[edge] = Weights(start.parameters + functional.pad(moved.update, (0, personal_size)), moved.buffers)
        return replace(self._cloud, models=tuple(models))

    def add(self, totals: Totals) -> None:
        """Move each edge by its update of an edge round."""
        for edge, latest in totals.updates.items():
            earlier = self._moved.get(edge)
            self._moved[edge] = latest._replace(update=earlier.update + latest.update) if earlier else latest

    def cloud_updates(self, coefficients: Array, shares: Array, reducer: Reducer) -> dict[int, NodeUpdate]:
        """Return the update of the cloud's one node, unless no edge has moved. All ranks call this together."""
        edges = sorted(self._moved)
        if not edges:
            return {}
        update = torch.zeros_like(self._moved[edges[0]].update)
        for edge in edges:
            update += float(coefficients[edge]) * self._moved[edge].update
        buffers = self._merged_buffers(edges, shares[edges] / shares[edges].sum(), reducer)
        return {0: NodeUpdate(ALL_PLACES, update, buffers)}

    def _merged_buffers(self, edges: list[int], weights: Array, reducer: Reducer) -> Buffers:
        """Merge those edges' buffers as a server merges its clients'. Every rank adds all of them."""
        before = self._cloud.weights.buffers
        if not any(map(len, before)):
            return before
        floats = torch.stack([self._moved[edge].buffers.floats for edge in edges])
        integers = torch.stack([self._moved[edge].buffers.integers for edge in edges])
        merge = BufferMerge(before, len(edges))
        merge.add(before.floats, Buffers(floats, integers), weights)
        return merge.result(reducer)
