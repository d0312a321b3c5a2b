"""A recognized network as stacked layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from mpifed.engine.stacked import layers
from mpifed.engine.stacked.convolution import Convolution
from mpifed.engine.stacked.layers import Layer
from mpifed.engine.tracing import Call, NotAChain


@dataclass(frozen=True)
class Chain:
    layers: Sequence[Layer]
    first_trained: int
    """The backward pass ends at this layer."""
    activations: int
    """Values held for each sample."""


def stack(calls: Sequence[Call]) -> Chain:
    first = next(call for call in calls if "bias" in call.kwargs)
    first_dropout = next((call for call in calls if call.name == "dropout"), None)
    generators: list[torch.Generator] = []
    found: list[Layer] = []
    first_trained, activations = 0, math.prod(calls[0].before)
    for call in calls:
        activations += 2 * math.prod(call.after) * (call.name != "reshape")
        if call is first:
            first_trained = len(found)
        if call.name == "conv2d":
            activations += call.kwargs["weight"].shape[3] * math.prod(call.before)
        if call.name == "dropout":
            found.append(layers.Dropout(call.kwargs["p"], generators, call is first_dropout))
        else:
            found += _pooling(call) if call.name == "max_pool2d" else [_layer(call, call is first)]
    return Chain(found, first_trained, activations)


def _layer(call: Call, first: bool) -> Layer:
    options = call.kwargs
    match call.name:
        case "linear":
            return layers.Dense(options["weight"], options["bias"], first)
        case "conv2d" if call.after[0] == 1:  # torch would add up a block of one in another order than a larger one
            raise NotAChain("it has a conv2d with one output channel")
        case "conv2d":
            return Convolution(options["weight"], options["bias"], options["stride"], options["padding"], first)
        case "leaky_relu":
            return layers.LeakyRelu(options["negative_slope"])
        case "offset":
            return layers.Offset(options["bias"])
        case "reshape":
            return layers.Reshape(call.after)
    return {"relu": layers.relu, "tanh": layers.tanh, "log_softmax": layers.log_softmax}[call.name]


def _pooling(call: Call) -> list[Layer]:
    kernel, stride, padding = (call.kwargs[name] for name in ("kernel_size", "stride", "padding"))
    if kernel == stride == (2, 2) and padding == (0, 0) and not any(side % 2 for side in call.before[1:]):
        return [layers.LargerOfPairs(axis=3), layers.LargerOfPairs(axis=2)]
    return [layers.MaxPool(kernel, stride, padding, call.kwargs["ceil_mode"])]
