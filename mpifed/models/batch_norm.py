"""BatchNorm on a batch of one, where torch would refuse."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def tolerate_single_samples(module: nn.Module) -> None:
    """A layer that sees one value a channel uses its running statistics, and leaves them as they are."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.forward = partial(_forward, layer, layer.forward)  # type: ignore[method-assign]


def _forward(layer: _BatchNorm, forward: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    if input.numel() > input.shape[1]:
        return forward(input)
    if layer.running_mean is None:
        return forward(torch.cat([input, input]))[:1]
    training, layer.training = layer.training, False
    try:
        return forward(input)
    finally:
        layer.training = training
