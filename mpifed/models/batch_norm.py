"""BatchNorm on a batch of one, which torch refuses and a small client cannot avoid."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def tolerate_single_samples(module: nn.Module) -> None:
    """Make each BatchNorm that sees one value a channel use its running statistics, and leave them as they are."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.forward = partial(_tolerant_forward, layer, layer.forward)  # type: ignore[method-assign]


def _tolerant_forward(layer: _BatchNorm, forward: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    channels = input.shape[1]
    if input.numel() > channels:
        return forward(input)
    if layer.running_mean is None:
        # The sample twice has its own mean and no variance, and torch accepts that.
        return forward(torch.cat([input, input]))[:1]
    was_training = layer.training
    layer.training = False
    try:
        return forward(input)
    finally:
        layer.training = was_training
