"""From a recognized chain to stacked layers, and the memory that they need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mpifed.engine.graph import FrozenSlot, LayerCall, Unrecognized, parameters_of, shares_parameters
from mpifed.engine.stacked import layers
from mpifed.engine.stacked.convolution import StackedConvolution
from mpifed.engine.stacked.dense import StackedDense
from mpifed.engine.stacked.dropout import DropoutMasks
from mpifed.engine.stacked.layers import Layer
from mpifed.engine.stacked.pooling import LargerOfPairs, StackedMaxPool

_WITH_OPTIONS = ("linear", "conv2d", "max_pool2d", "dropout", "leaky_relu", "offset", "reshape")
_WITHOUT_OPTIONS = {"relu": layers.relu, "tanh": layers.tanh, "log_softmax": layers.log_softmax}


@dataclass(frozen=True)
class StackedNetwork:
    """A chain of layers that each work on a whole block."""

    layers: Sequence[Layer]
    first_trained: int
    """The backward pass ends at this layer."""
    activations: int
    """The number of values that are held for each sample."""
    patches: int
    """The values that a GPU holds beside them for a moment, in the largest convolution and its backward pass."""


def stack(calls: Sequence[LayerCall]) -> StackedNetwork:
    """Return the stacked form of a graph that `recognize` found, or raise Unrecognized unless it is a plain chain."""
    _check_chain(calls)
    first_trained_call = next(call for call in calls if parameters_of([call]))
    masks = DropoutMasks()
    stacked: list[Layer] = []
    first_trained = 0
    for call in calls:
        if call is first_trained_call:
            first_trained = len(stacked)
        stacked += _layers_of(call, masks, needs_input_gradient=call is not first_trained_call)
    activations = math.prod(calls[0].input_shape) + sum(map(_activations, calls))
    patches = max((_patches(call) for call in calls if call.name == "conv2d"), default=0)
    return StackedNetwork(stacked, first_trained, activations, patches)


def _check_chain(calls: Sequence[LayerCall]) -> None:
    if shares_parameters(calls):
        raise Unrecognized("it uses a parameter twice")
    for number, call in enumerate(calls):
        if call.name not in _WITH_OPTIONS and call.name not in _WITHOUT_OPTIONS:
            raise Unrecognized(f"it uses {call.name}")
        if call.inputs != (number,):
            raise Unrecognized("its layers do not form one chain")
        if any(isinstance(value, FrozenSlot) for value in call.options.values()):
            raise Unrecognized("it has frozen layers")
        if call.options.get("groups", 1) > 1 or (call.name == "linear" and len(call.input_shape) > 1):
            raise Unrecognized(f"it uses {call.name} with those options")


def _layers_of(call: LayerCall, masks: DropoutMasks, needs_input_gradient: bool) -> list[Layer]:
    options = call.options
    match call.name:
        case "linear":
            return [StackedDense(options["weight"], options["bias"], needs_input_gradient)]
        case "conv2d":
            if call.output_shape[0] == 1:  # torch would add up a block of one in another order than a larger one.
                raise Unrecognized("it has a conv2d with one output channel")
            window = (options["stride"], options["padding"])
            return [StackedConvolution(options["weight"], options["bias"], *window, needs_input_gradient)]
        case "max_pool2d":
            return _pooling_layers(call)
        case "dropout":
            return [masks.add_layer(size=math.prod(call.input_shape), kept=1 - options["p"])]
        case "leaky_relu":
            return [layers.leaky_relu(options["negative_slope"])]
        case "offset":
            return [layers.offset(options["bias"])]
        case "reshape":
            return [layers.reshape(call.output_shape)]
    return [_WITHOUT_OPTIONS[call.name]]


def _pooling_layers(call: LayerCall) -> list[Layer]:
    kernel = call.options["kernel_size"]
    stride = call.options["stride"]
    padding = call.options["padding"]
    has_even_sides = all(side % 2 == 0 for side in call.input_shape[1:])
    if kernel == stride == (2, 2) and padding == (0, 0) and has_even_sides:
        return [LargerOfPairs(axis=3), LargerOfPairs(axis=2)]
    return [StackedMaxPool(kernel, stride, padding, call.options["ceil_mode"])]


def _activations(call: LayerCall) -> int:
    """Return the values that a layer holds for a sample: its output and gradient, and a convolution's columns."""
    if call.name == "reshape":
        return 0
    values = 2 * math.prod(call.output_shape)
    if call.name == "conv2d":
        kernel_columns = call.options["weight"].shape[3]
        values += kernel_columns * math.prod(call.input_shape)
    return values


def _patches(call: LayerCall) -> int:
    """Return the values that a GPU's convolution copies out for a sample, in both directions.

    Its kernels are copied for each row of the output, and at least four samples share them.
    """
    weight = call.options["weight"]
    inputs = math.prod(weight.shape[2:]) * math.prod(call.input_shape)
    kernels = call.output_shape[1] * weight.size // 4
    return int(2 * (inputs + kernels))
