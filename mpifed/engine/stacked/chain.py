"""A recognized network as stacked layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
    patches: int
    """Those that a GPU holds beside them for a moment, in the largest convolution and its backward pass."""


def stack(calls: Sequence[Call]) -> Chain:
    first = next(call for call in calls if "bias" in call.kwargs)
    masks = layers.Masks()
    found: list[Layer] = []
    first_trained, activations = 0, math.prod(calls[0].before)
    for call in calls:
        activations += 2 * math.prod(call.after) * (call.name != "reshape")
        if call is first:
            first_trained = len(found)
        if call.name == "conv2d":
            activations += call.kwargs["weight"].shape[3] * math.prod(call.before)
        if call.name == "dropout":
            found.append(layers.Dropout(masks, len(masks.layers)))
            masks.layers.append((math.prod(call.before), 1 - call.kwargs["p"]))
        else:
            found += _pooling(call) if call.name == "max_pool2d" else [_layer(call, call is first)]
    patches = (
        math.prod(call.kwargs["weight"].shape[2:]) * math.prod(call.before)
        + call.after[1] * call.kwargs["weight"].size // 4
        for call in calls
        if call.name == "conv2d"
    )
    return Chain(found, first_trained, activations, 2 * max(patches, default=0))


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
