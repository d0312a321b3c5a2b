"""Plain SGD on a wide first layer, for clients that pass over a few samples several times.

Each step adds multiples of the client's samples X to the layer's weights, so they stay W + C'X. The layer's outputs are
then XW' + (XX')C. With both products made once, a step changes only the small C, and W is written once at the end.
These are the same steps, with other rounding.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.base import Batch, Engine
from mpifed.engine.feed import Feed, padded_widths
from mpifed.engine.layers import LARGE_MATRIX, Dense, Pullback, Reshape
from mpifed.engine.stacked import StackedEngine
from mpifed.ragged import Array

_SHORTEST_SPAN, _LONGEST_SPAN = 16, 1024
_BLOCK_VALUES = 2**23
"""More than in the usual blocks, since a step touches few of them."""
_WORTHWHILE_SHARE = 0.9
"""Of the usual arithmetic. Above this, the extra calls cost what is saved."""


class GramForm:
    def __init__(self, engine: StackedEngine, dense: Dense, feed: Feed) -> None:
        self._engine, self._dense, self._feed = engine, dense, feed

    @classmethod
    def if_possible(cls, engine: Engine, feed: Feed) -> "GramForm | None":
        """The layer must meet the same samples in every pass. A GPU would wait on the calls made for each client."""
        if not isinstance(engine, StackedEngine) or feed.store.augments or feed.store.device.type == "cuda":
            return None
        first = next(layer for layer in engine.chain.layers if not isinstance(layer, Reshape))
        return cls(engine, first, feed) if isinstance(first, Dense) and first.weight.size >= LARGE_MATRIX else None

    def spans(self, jobs: Array) -> Array:
        """Each job's samples, rounded up so that jobs can share a block, or 0 if the usual steps are cheaper."""
        (outputs, inputs), samples = self._dense.weight.shape, self._feed.train.sizes[jobs["client"]]
        spans = padded_widths(np.maximum(samples, _SHORTEST_SPAN), 2**40)
        visits = jobs["steps"].astype(float) * self._feed.widths(jobs)
        products = samples * (2.0 * outputs + samples) * inputs + visits * spans * outputs
        cheaper = products < _WORTHWHILE_SHARE * 2 * visits * outputs * inputs
        return np.where(cheaper & (spans <= _LONGEST_SPAN), spans, 0)

    def block_size(self, span: int) -> int:
        return max(1, _BLOCK_VALUES // (self._engine.parameters + span * (span + self._engine.chain.activations)))

    @contextmanager
    def training(self, y: Tensor, clients: Array, span: int) -> Iterator[Engine]:
        """An engine for numbered batches, which adds gradients only to `y`. The layer's weights change on leaving."""
        layer = GramDense(self._dense, y, [self._feed.all_inputs(client).flatten(1) for client in clients], span)
        yield self._engine.starting_with(layer)
        layer.settle(y)


class GramDense:
    """Stands in for a first `Dense`. Its input is each sample's number within its client."""

    def __init__(self, dense: Dense, y: Tensor, samples: Sequence[Tensor], span: int) -> None:
        self._dense, self._samples = dense, samples
        self._outputs, self._multiples = (y.new_zeros(len(y), span, dense.weight.shape[0]) for _ in range(2))
        self._gram, self._firsts = y.new_zeros(len(y), span, span), torch.arange(len(y), device=y.device) * span
        for x, weight, outputs, gram in zip(samples, dense.weight.of(y), self._outputs, self._gram, strict=True):
            torch.mm(x, weight.T, out=outputs[: len(x)])
            torch.mm(x, x.T, out=gram[: len(x), : len(x)])

    def __call__(self, numbers: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        bias, clients = self._dense.bias, len(numbers)
        rows = numbers + self._firsts[:clients, None]
        gram, outputs = (torch.embedding(table.flatten(0, 1), rows) for table in (self._gram, self._outputs))
        out = torch.bmm(gram, self._multiples[:clients]).add_(outputs).mT
        if bias:
            out += bias.of(y).unsqueeze(2)

        def pullback(grad: Tensor, into: Tensor) -> Tensor:
            self._multiples.flatten(0, 1).index_add_(0, rows.flatten(), grad.mT.flatten(0, 1))
            if bias:
                bias.of(into).add_(grad.sum(2))
            return grad

        return out, pullback

    def settle(self, y: Tensor) -> None:
        for x, weight, multiples in zip(self._samples, self._dense.weight.of(y), self._multiples, strict=True):
            weight.addmm_(multiples[: len(x)].T, x)
