"""Recognizing a module as a chain of the layers that the compiled and the stacked engine have.

Those engines never run the module itself. So it is traced in each mode and at each batch size that the run may use,
and is a chain only if all traces agree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mpifed.engine.tracing import LayerCall, NotAChain, TracingMode, trace, without_side_effects
from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.models.tasks.quadratics import Point

Pair = tuple[int, int]
"""A number for the rows, and one for the columns."""

_TRAINING = TracingMode(training=True, with_gradients=True)
_EVALUATION = TracingMode(training=False, with_gradients=False)
_MEASURING_GRADIENTS = TracingMode(training=False, with_gradients=True)
_MANY_SIZES = 1024
_FEW_SIZES = 32

_KNOWN_LOSSES = (loss_functions.cross_entropy, loss_functions.mse, loss_functions.half_squared_distance)
_KNOWN_LAYERS: dict[str, dict[str, Any]] = {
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
"""Each torch function's options with their defaults, in the order of its signature."""


def recognize(model: Model, shape: Sequence[int]) -> list[LayerCall]:
    """Return the model's layers for samples of that shape, or raise NotAChain.

    Each call has all its options by name, with windows, strides and paddings as pairs.
    """
    if isinstance(model.module, Point):
        return [LayerCall("offset", (), {"bias": model.layout.parameters[0]}, tuple(shape), tuple(shape))]
    _check_model(model)
    calls = _layers_in_mode(model, shape, _TRAINING, model.batch_sizes.training)
    without_dropout = [call for call in calls if call.name != "dropout"]
    for mode in (_EVALUATION, _MEASURING_GRADIENTS):
        if _layers_in_mode(model, shape, mode, model.batch_sizes.evaluation) != without_dropout:
            raise NotAChain("its layers depend on the training mode, or on whether gradients are taken")
    _check_chain(calls)
    if calls[-1].output_shape == ():
        calls.append(LayerCall("reshape", (), {}, input_shape=(), output_shape=(1,)))
    return _pooling_first([_normalized(call) for call in calls])


def parameters_of(calls: Sequence[LayerCall]) -> list[Slot]:
    """Return the slot of each parameter that the calls use, once for each use."""
    return [value for call in calls for value in call.options.values() if isinstance(value, Slot)]


def _check_model(model: Model) -> None:
    """Raise NotAChain for what no trace is needed to see."""
    if model.task.loss not in _KNOWN_LOSSES:
        raise NotAChain("its loss is your own, or that of a task without kernels")
    if model.caller.fields:
        raise NotAChain("it has several inputs")
    if model.has_buffers:
        raise NotAChain("it has buffers, such as BatchNorm's")
    if model.input_dtype != model.dtype:
        raise NotAChain("its inputs are tokens")
    layers_have_hooks = any(layer._backward_hooks or layer._backward_pre_hooks for layer in model.module.modules())
    if layers_have_hooks or any(parameter._backward_hooks for parameter in model.parameters):
        raise NotAChain("it has backward hooks")


def _check_chain(calls: Sequence[LayerCall]) -> None:
    slots = parameters_of(calls)
    if len(set(slots)) < len(slots):
        raise NotAChain("it uses a parameter twice")
    if not slots:
        raise NotAChain("its forward pass uses no parameter")
    if len(calls[-1].output_shape) > 1:
        raise NotAChain("its outputs have several axes")


def _layers_in_mode(model: Model, shape: Sequence[int], mode: TracingMode, sizes: Sequence[int]) -> list[LayerCall]:
    """Return the layers in that mode, which must be the same for a batch of each of the sizes."""
    model.module.train(mode.training)
    with without_side_effects(model):
        first = trace(model, shape, 3, mode)
        others = [trace(model, shape, 1, mode)]  # A squeeze treats one sample differently without asking for a size.
        if first.asks_for_sizes:
            others += [trace(model, shape, size, mode, first.calls) for size in _sizes_to_try(sizes, mode)]
    layers = _as_layers(first.calls)
    for other in others:
        if other.calls != first.calls and _as_layers(other.calls) != layers:
            raise NotAChain("its layers depend on the batch's size")
    return layers


def _sizes_to_try(sizes: Sequence[int], mode: TracingMode) -> list[int]:
    """Return all the smallest sizes, and a few of the rest from the largest down."""
    count = _FEW_SIZES if mode == _MEASURING_GRADIENTS else _MANY_SIZES  # Few runs measure gradients.
    rest = sizes[count:]
    stride = 1 + len(rest) // _FEW_SIZES
    return [*sizes[:count], *rest[::-stride]]


def _as_layers(calls: Sequence[LayerCall]) -> list[LayerCall]:
    """Return the calls that change something, each with all its options by name."""
    named = map(_with_named_options, calls)
    return [call for call in named if not _does_nothing(call)]


def _with_named_options(call: LayerCall) -> LayerCall:
    defaults = _KNOWN_LAYERS.get(call.name)
    if defaults is None or call.options.keys() - defaults.keys():
        raise NotAChain(f"it uses {call.name}")
    positional = dict(zip(defaults, call.args, strict=False))
    return replace(call, args=(), options=defaults | positional | dict(call.options))


def _does_nothing(call: LayerCall) -> bool:
    if call.name == "dropout":
        return not (call.options["training"] and call.options["p"])
    return call.name == "reshape" and call.input_shape == call.output_shape


def _normalized(call: LayerCall) -> LayerCall:
    """Return the call with its windows as pairs, or raise NotAChain for options that the engines lack."""
    options = dict(call.options)
    takes_vectors = len(call.input_shape) == 1
    takes_undilated_images = len(call.input_shape) == 3 and _pair(options.get("dilation", 1)) == (1, 1)
    match call.name:
        case "linear":
            has_plain_bias = options["bias"] is None or options["bias"].shape == call.output_shape[:1]
            is_known = takes_vectors and len(options["weight"].shape) == 2 and has_plain_bias
        case "conv2d":
            options["stride"] = _pair(options["stride"])
            options["padding"] = _convolution_padding(options)
            is_known = takes_undilated_images and options["groups"] == 1 and options["padding"] is not None
        case "max_pool2d":
            options["kernel_size"] = _pair(options["kernel_size"])
            options["stride"] = _pair(options["stride"] or options["kernel_size"])
            options["padding"] = _pair(options["padding"])
            is_known = takes_undilated_images
        case "log_softmax":
            is_known = takes_vectors and options["dim"] in (1, -1, None)
        case "dropout":
            is_known = options["p"] < 1
        case _:
            is_known = True
    if not is_known:
        raise NotAChain(f"it uses {call.name} with those options")
    return replace(call, options=options)


def _convolution_padding(options: Mapping[str, Any]) -> Pair | None:
    """Return the padding on each side, or None where "same" would pad one side more than the other."""
    padding = options["padding"]
    if padding == "valid":
        return (0, 0)
    if padding == "same":
        rows, columns = options["weight"].shape[2:]
        return (rows // 2, columns // 2) if rows % 2 and columns % 2 else None
    return _pair(padding)


def _pooling_first(calls: list[LayerCall]) -> list[LayerCall]:
    """Move each max-pool before its ReLU. That is the same function, and leaves the ReLU a quarter of the values."""
    for i in range(1, len(calls)):
        if calls[i - 1].name == "relu" and calls[i].name == "max_pool2d":
            relu, pool = calls[i - 1 : i + 1]
            calls[i - 1] = pool
            calls[i] = replace(relu, input_shape=pool.output_shape, output_shape=pool.output_shape)
    return calls


def _pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
