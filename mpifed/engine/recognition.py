"""Turning a module's traced calls into stacked layers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch

from mpifed.engine import layers
from mpifed.engine.convolution import Convolution
from mpifed.engine.layers import Layer, Pair
from mpifed.engine.stacked import Chain
from mpifed.engine.tracing import Call, NotStackable, trace
from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.models.networks import Point

_OPTIONS: dict[str, dict[str, Any]] = {
    "linear": {"weight": None, "bias": None},
    "conv2d": {"weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1},
    "max_pool2d": {
        "kernel_size": None,
        "stride": None,
        "padding": 0,
        "dilation": 1,
        "ceil_mode": False,
        "return_indices": False,
    },
    "dropout": {"p": 0.5, "training": True},
    "leaky_relu": {"negative_slope": 0.01},
    "log_softmax": {"dim": None, "_stacklevel": 3, "dtype": None},
    "relu": {},
    "tanh": {},
    "reshape": {},
}


def recognize(model: Model, shape: Sequence[int]) -> Chain:
    if isinstance(model.module, Point):
        return Chain([layers.Offset(model.layout.parameters[0])], 0, 4 * model.layout.size)
    _check_module(model)
    calls, again, evaluating = (
        [_with_named_options(call) for call in trace(model, shape, samples, training)]
        for samples, training in ((3, True), (1, True), (2, False))
    )
    calls, again, evaluating = ([call for call in run if not _is_idle(call)] for run in (calls, again, evaluating))
    if calls != again or [call for call in calls if call.name != "dropout"] != evaluating:
        raise NotStackable("its layers depend on the batch or on the training mode")
    slots = [value for call in calls for value in call.kwargs.values() if isinstance(value, Slot)]
    if len(set(slots)) < len(slots):
        raise NotStackable("it uses a parameter twice")
    if calls[-1].after == ():
        calls.append(Call("reshape", (), {}, (), (1,)))
    return _chain(calls, math.prod(shape))


def _check_module(model: Model) -> None:
    if model.has_buffers:
        raise NotStackable("it has buffers, such as BatchNorm's")
    if model.input_dtype != model.dtype:
        raise NotStackable("its inputs are tokens")
    hooked = any(layer._backward_hooks or layer._backward_pre_hooks for layer in model.module.modules())
    if hooked or any(parameter._backward_hooks for parameter in model.parameters):
        raise NotStackable("it has backward hooks")


def _with_named_options(call: Call) -> Call:
    defaults = _OPTIONS.get(call.name)
    if defaults is None or call.kwargs.keys() - defaults.keys():
        raise NotStackable(f"there is no stacked form of its {call.name}")
    return dataclasses.replace(
        call, args=(), kwargs=defaults | dict(zip(defaults, call.args, strict=False)) | dict(call.kwargs)
    )


def _is_idle(call: Call) -> bool:
    if call.name == "dropout":
        return not (call.kwargs["training"] and call.kwargs["p"])
    return call.name == "reshape" and call.before == call.after


def _chain(calls: list[Call], inputs: int) -> Chain:
    first_trained: int | None = None
    first_dropout = next((call for call in calls if call.name == "dropout"), None)
    generators: list[torch.Generator] = []
    stack: list[Layer] = []
    activations = inputs
    for call in calls:
        activations += 2 * math.prod(call.after) * (call.name != "reshape")
        if call.name == "dropout" and call.kwargs["p"] < 1:
            stack.append(layers.Dropout(call.kwargs["p"], generators, call is first_dropout))
            continue
        if call.name == "max_pool2d":
            # Pooling before a ReLU is the same function, and leaves the ReLU a quarter of the values.
            place = len(stack) - (stack[-1:] == [layers.relu])
            stack[place:place] = _pooling(call)
            continue
        stack.append(layer := _layer(call, first=first_trained is None))
        if first_trained is None and "weight" in call.kwargs:
            first_trained = len(stack) - 1
        if isinstance(layer, Convolution):
            activations += layer.weight.shape[3] * math.prod(call.before)
    if first_trained is None:
        raise NotStackable("its forward pass uses no parameter")
    return Chain(stack, first_trained, activations)


def _layer(call: Call, first: bool) -> Layer:
    options, rank = call.kwargs, len(call.before)
    plain_image = rank == 3 and _pair(options.get("dilation", 1)) == (1, 1)
    match call.name:
        case "linear" if rank == 1 and len(options["weight"].shape) == 2:
            return layers.Dense(options["weight"], options["bias"], first)
        # With one output channel, torch adds up a block of one in another order than a larger block.
        case "conv2d" if (
            plain_image and options["groups"] == 1 and call.after[0] > 1 and (padding := _padding(options))
        ):
            return Convolution(options["weight"], options["bias"], _pair(options["stride"]), padding, first)
        case "log_softmax" if rank == 1 and options["dim"] in (1, -1, None):
            return layers.log_softmax
        case "leaky_relu":
            return layers.LeakyRelu(options["negative_slope"])
        case "relu":
            return layers.relu
        case "tanh":
            return layers.tanh
        case "reshape":
            return layers.Reshape(call.after)
    raise NotStackable(f"there is no stacked form of its {call.name} with those options")


def _pooling(call: Call) -> list[Layer]:
    options = call.kwargs
    if len(call.before) != 3 or _pair(options["dilation"]) != (1, 1):
        raise NotStackable("there is no stacked form of its max_pool2d with those options")
    kernel, padding = _pair(options["kernel_size"]), _pair(options["padding"])
    stride = _pair(options["stride"] or kernel)
    if kernel == stride == (2, 2) and padding == (0, 0) and not any(side % 2 for side in call.before[1:]):
        return [layers.LargerOfPairs(axis=3), layers.LargerOfPairs(axis=2)]
    return [layers.MaxPool(kernel, stride, padding, options["ceil_mode"])]


def _padding(options: Any) -> Pair | None:
    rows, columns = options["weight"].shape[2:]
    if options["padding"] == "same":
        return (rows // 2, columns // 2) if rows % 2 and columns % 2 else None
    return _pair(0 if options["padding"] == "valid" else options["padding"])


def _pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
