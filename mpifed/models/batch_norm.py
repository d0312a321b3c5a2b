"""Changes to BatchNorm: static statistics, and a batch of one, which torch refuses and a small client cannot avoid."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mpifed.errors import BadInput


def make_static(module: nn.Module) -> frozenset[str]:
    """Make each BatchNorm that trains leave its running statistics alone, and return the names of those buffers."""
    module.train()
    for layer in module.modules():
        if isinstance(layer, _BatchNorm) and layer.training and layer.running_mean is not None:
            layer.track_running_stats = False
    static = {id(buffer) for layer in static_layers(module) for buffer in layer.buffers()}
    if not static:
        raise BadInput("model.static_norm is on, and the model has no BatchNorm that keeps statistics. Remove it.")
    return frozenset(name for name, buffer in module.named_buffers() if id(buffer) in static)


def forget_statistics(module: nn.Module) -> None:
    """Reset the static statistics. Those that came with the starting weights would pass for measured ones."""
    for layer in static_layers(module):
        layer.track_running_stats = True  # or it would not reset them
        layer.reset_running_stats()
        layer.track_running_stats = False


def static_layers(module: nn.Module) -> list[_BatchNorm]:
    """Return the BatchNorms that train on the batch's statistics alone, and yet have running ones for evaluation."""
    layers = (layer for layer in module.modules() if isinstance(layer, _BatchNorm))
    return [layer for layer in layers if layer.running_mean is not None and not layer.track_running_stats]


def tolerate_single_samples(module: nn.Module) -> None:
    """Make each BatchNorm that sees one value a channel use its running statistics, and leave them as they are."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.forward = partial(_tolerant_forward, layer, layer.forward)  # type: ignore[method-assign]


@contextmanager
def without_tolerance(module: nn.Module) -> Iterator[None]:
    """Give torch's own BatchNorms their first `forward` for a while, for a tracer whose engine has this rule itself."""
    tolerant = {}
    for layer in module.modules():
        forward = vars(layer).get("forward")
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d) and _wraps_the_class(forward, layer):
            tolerant[layer] = vars(layer).pop("forward")
    try:
        yield
    finally:
        for layer, forward in tolerant.items():
            vars(layer)["forward"] = forward


def _wraps_the_class(forward: object, layer: nn.Module) -> bool:
    """Return whether that is the tolerant `forward`, around the one that the layer's class has."""
    if not (isinstance(forward, partial) and forward.func is _tolerant_forward):
        return False
    return getattr(forward.args[1], "__func__", None) is type(layer).forward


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
