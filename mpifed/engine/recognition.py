"""Recognizing a module as a chain of the layers that the compiled and the stacked engine have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mpifed.engine.tracing import Call, NotAChain, TracingMode, trace, without_side_effects
from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.models.tasks.quadratics import Point

Pair = tuple[int, int]
_TRAINING = TracingMode(training=True, with_gradients=True)
_EVALUATION = TracingMode(training=False, with_gradients=False)
_MEASURING_GRADIENTS = TracingMode(training=False, with_gradients=True)
_MOST_SIZES = 1024
_LOSSES = (loss_functions.cross_entropy, loss_functions.mse, loss_functions.half_squared_distance)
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


def recognize(model: Model, shape: Sequence[int]) -> list[Call]:
    """Each with all its options by name, and with windows, strides and paddings as pairs."""
    if isinstance(model.module, Point):
        return [Call("offset", (), {"bias": model.layout.parameters[0]}, tuple(shape), tuple(shape))]
    _check_module(model)
    calls = _layers_in(model, shape, _TRAINING, model.batch_sizes.training)
    without_dropout = [call for call in calls if call.name != "dropout"]
    for mode in (_EVALUATION, _MEASURING_GRADIENTS):
        if _layers_in(model, shape, mode, model.batch_sizes.evaluation) != without_dropout:
            raise NotAChain("its layers depend on the training mode, or on whether gradients are taken")
    slots = [value for call in calls for value in call.kwargs.values() if isinstance(value, Slot)]
    if len(set(slots)) < len(slots):
        raise NotAChain("it uses a parameter twice")
    if not slots:
        raise NotAChain("its forward pass uses no parameter")
    if len(calls[-1].after) > 1:
        raise NotAChain("its outputs have several axes")
    if calls[-1].after == ():
        calls.append(Call("reshape", (), {}, (), (1,)))
    return _pooling_first([_checked(call) for call in calls])


def _layers_in(model: Model, shape: Sequence[int], mode: TracingMode, sizes: Sequence[int]) -> list[Call]:
    """The calls in that mode, which must be the same for a batch of each size."""
    model.module.train(mode.training)
    with without_side_effects(model):
        first = trace(model, shape, 3, mode)
        others = [trace(model, shape, 1, mode)]
        if first.asks_for_sizes:
            others += [trace(model, shape, size, mode, first.calls) for size in _thinned(sizes, mode)]
    layers = _layers(first.calls)
    if any(other.calls != first.calls and _layers(other.calls) != layers for other in others):
        raise NotAChain("its layers depend on the batch's size")
    return layers


def _thinned(sizes: Sequence[int], mode: TracingMode) -> list[int]:
    """The smallest sizes, and some from there up to the largest. Few runs measure gradients, so that gets fewer."""
    most = 32 if mode == _MEASURING_GRADIENTS else _MOST_SIZES
    rest = sizes[most:]
    return [*sizes[:most], *rest[:: -(1 + len(rest) // 32)]]


def _layers(calls: Sequence[Call]) -> list[Call]:
    return [call for call in map(_with_named_options, calls) if not _is_idle(call)]


def _check_module(model: Model) -> None:
    if model.task.loss not in _LOSSES:
        raise NotAChain("its loss is your own, or that of a task without kernels")
    if model.caller.fields:
        raise NotAChain("it has several inputs")
    if model.has_buffers:
        raise NotAChain("it has buffers, such as BatchNorm's")
    if model.input_dtype != model.dtype:
        raise NotAChain("its inputs are tokens")
    hooked = any(layer._backward_hooks or layer._backward_pre_hooks for layer in model.module.modules())
    if hooked or any(parameter._backward_hooks for parameter in model.parameters):
        raise NotAChain("it has backward hooks")


def _with_named_options(call: Call) -> Call:
    defaults = _OPTIONS.get(call.name)
    if defaults is None or call.kwargs.keys() - defaults.keys():
        raise NotAChain(f"it uses {call.name}")
    return replace(call, args=(), kwargs=defaults | dict(zip(defaults, call.args, strict=False)) | dict(call.kwargs))


def _is_idle(call: Call) -> bool:
    if call.name == "dropout":
        return not (call.kwargs["training"] and call.kwargs["p"])
    return call.name == "reshape" and call.before == call.after


def _checked(call: Call) -> Call:
    options, rank = dict(call.kwargs), len(call.before)
    is_plain_image = rank == 3 and _pair(options.get("dilation", 1)) == (1, 1)
    has_plain_bias = options.get("bias") is None or options["bias"].shape == call.after[:1]
    match call.name:
        case "linear":
            is_known = rank == 1 and len(options["weight"].shape) == 2 and has_plain_bias
        case "conv2d":
            options |= {"stride": _pair(options["stride"]), "padding": _padding(options)}
            is_known = is_plain_image and options["groups"] == 1 and options["padding"] is not None
        case "max_pool2d":
            options["stride"] = options["stride"] or options["kernel_size"]
            options |= {name: _pair(options[name]) for name in ("kernel_size", "stride", "padding")}
            is_known = is_plain_image
        case "log_softmax":
            is_known = rank == 1 and options["dim"] in (1, -1, None)
        case _:
            is_known = options.get("p", 0) < 1
    if not is_known:
        raise NotAChain(f"it uses {call.name} with those options")
    return replace(call, kwargs=options)


def _pooling_first(calls: list[Call]) -> list[Call]:
    """Pooling before a ReLU is the same function, and leaves the ReLU a quarter of the values."""
    for place in range(1, len(calls)):
        earlier, later = calls[place - 1 : place + 1]
        if (earlier.name, later.name) == ("relu", "max_pool2d"):
            calls[place - 1 : place + 1] = later, replace(earlier, before=later.after, after=later.after)
    return calls


def _padding(options: Any) -> Pair | None:
    rows, columns = options["weight"].shape[2:]
    if options["padding"] == "same":
        return (rows // 2, columns // 2) if rows % 2 and columns % 2 else None
    return _pair(0 if options["padding"] == "valid" else options["padding"])


def _pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
