"""What a stacked layer is, and the layers that take a few lines each.

`layer(x, y, batch)` returns its output and a pullback, where `y` is the block of parameters. `pullback(dout, into)`
adds the parameters' gradients to the block `into`, and returns the input's gradient dx. That block may be `y` itself,
so a pullback reads the parameters before it adds.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.engine.base import Batch
from mpifed.models.layout import Slot

Pullback = Callable[[Tensor, Tensor], Tensor]
Layer = Callable[[Tensor, Tensor, Batch], tuple[Tensor, Pullback]]
aten: Any = torch.ops.aten


def relu(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
    """Return out = max(x, 0), for which dx = dout where out > 0, and 0 elsewhere."""
    out = x.relu()
    return out, lambda dout, into: aten.threshold_backward(dout, out, 0)


def tanh(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
    """Return out = tanh(x), for which dx = dout (1 - out^2)."""
    out = x.tanh()
    return out, lambda dout, into: dout * (1 - out * out)


def log_softmax(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
    """Return out = x - log sum exp(x), for which dx = dout - exp(out) sum(dout)."""
    out = x.log_softmax(1)
    return out, lambda dout, into: torch._log_softmax_backward_data(dout, out, 1, out.dtype)


def leaky_relu(slope: float) -> Layer:
    """Return the layer with out = x where x > 0, and slope x elsewhere."""

    def layer(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        out = functional.leaky_relu(x, slope)
        return out, lambda dout, into: aten.leaky_relu_backward(dout, x, slope, False)

    return layer


def reshape(shape: tuple[int, ...]) -> Layer:
    """Return the layer that gives each sample that shape."""

    def layer(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        out = x.reshape(x.shape[0], *shape, x.shape[-1])
        return out, lambda dout, into: dout.reshape(x.shape)

    return layer


def offset(point: Slot) -> Layer:
    """Return the layer with out = point - x, which is the model of the quadratics."""

    def layer(x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Pullback]:
        def pullback(dout: Tensor, into: Tensor) -> Tensor:
            point.of(into).add_(dout.sum(2))
            return -dout

        return point.of(y).unsqueeze(2) - x, pullback

    return layer
