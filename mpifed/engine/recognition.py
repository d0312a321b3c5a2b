"""Recognizing a module as a graph of the layers that the fast engines have.

Those engines never run the module itself. So it is traced in each mode and at each batch size that the run may use,
and is recognized only if all traces agree.
"""

from collections.abc import Sequence
from dataclasses import replace

from mpifed.engine.graph import (
    FrozenSlot,
    LayerCall,
    Unrecognized,
    bypassing,
    parameters_of,
    readers,
    shares_parameters,
)
from mpifed.engine.known_layers import normalized, with_named_options
from mpifed.engine.rearrangements import REARRANGEMENTS
from mpifed.engine.tracing import Tracer, TracingMode
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.models.tasks.quadratics import Point

_TRAINING = TracingMode(training=True, with_gradients=True)
_EVALUATION = TracingMode(training=False, with_gradients=False)
_MEASURING_GRADIENTS = TracingMode(training=False, with_gradients=True)
_MANY_SIZES = 1024
_FEW_SIZES = 32

_KNOWN_LOSSES = (loss_functions.cross_entropy, loss_functions.mse, loss_functions.half_squared_distance)
_PLAIN_LAYERS = {"linear", "conv2d", "max_pool2d", "dropout", "leaky_relu", "log_softmax", "relu", "tanh", "reshape"}


def recognize(model: Model, shape: Sequence[int]) -> list[LayerCall]:
    """Return the model's graph for samples of that shape, or raise Unrecognized.

    Each call has all its options by name. A BatchNorm's statistics are those that evaluation uses. Training takes the
    batch's own if its option `training` is true, and moves the running ones towards them by `momentum`, if any.
    """
    if isinstance(model.module, Point):
        return [LayerCall("offset", (0,), (), {"bias": model.layout.parameters[0]}, tuple(shape), tuple(shape))]
    _check_model(model)
    calls = _layers_in_mode(model, shape, _TRAINING, model.batch_sizes.training)
    in_evaluation = _layers_in_mode(model, shape, _EVALUATION, model.batch_sizes.evaluation)
    calls = _with_statistics_of(in_evaluation, calls)
    with_gradients = _layers_in_mode(model, shape, _MEASURING_GRADIENTS, model.batch_sizes.evaluation)
    if _as_evaluated(calls) != in_evaluation or with_gradients != in_evaluation:
        raise Unrecognized("its layers depend on the training mode, or on whether gradients are taken")

    _check_graph(calls, takes_tokens=model.input_dtype != model.dtype)
    if calls[-1].output_shape == ():
        calls.append(LayerCall("reshape", (len(calls),), (), {}, input_shape=(), output_shape=(1,)))
    return _pooling_first(calls)


def _check_model(model: Model) -> None:
    """Raise Unrecognized for what no trace is needed to see."""
    if model.task.loss not in _KNOWN_LOSSES:
        raise Unrecognized("its loss is your own, or that of a task without kernels")
    if model.caller.fields:
        raise Unrecognized("it has several inputs")
    layers_have_hooks = any(layer._backward_hooks or layer._backward_pre_hooks for layer in model.module.modules())
    if layers_have_hooks or any(parameter._backward_hooks for parameter in model.parameters):
        raise Unrecognized("it has backward hooks")


def _check_graph(calls: Sequence[LayerCall], takes_tokens: bool) -> None:
    if not parameters_of(calls):
        raise Unrecognized("its forward pass uses no parameter")
    if len(calls[-1].output_shape) > 1:
        raise Unrecognized("its outputs have several axes")
    holds_tokens = [takes_tokens]
    for call in calls:
        reads_tokens = holds_tokens[call.inputs[0]]
        moves_values = call.name == "reshape" or call.name in REARRANGEMENTS
        if reads_tokens and not moves_values and call.name != "embedding":
            raise Unrecognized(f"it uses {call.name} on tokens")
        holds_tokens.append(reads_tokens and moves_values)


def _layers_in_mode(model: Model, shape: Sequence[int], mode: TracingMode, sizes: Sequence[int]) -> list[LayerCall]:
    """Return the layers in that mode, which must be the same for a batch of each of the sizes."""
    tracer = Tracer(model, shape, mode)
    with tracer.without_side_effects():
        first = tracer.trace(3)
        layers = _as_layers(first.calls)
        # A squeeze treats one sample differently without asking for a size.
        for size in (1, *(_sizes_to_try(sizes, mode) if first.asks_for_sizes else ())):
            other = tracer.trace(size, known=first.calls if size > 1 else ())
            if other.calls != first.calls and _as_layers(other.calls) != layers:
                raise Unrecognized("its layers depend on the batch's size")
    drops_out = any(call.name == "dropout" for call in layers)
    # The engines draw a mask in the order of the axes, and a run of a plain chain has always had those masks.
    if drops_out and first.drops_out_of_order and not _is_plain_chain(layers):
        raise Unrecognized("it uses dropout on a transposed tensor, or on one with its channels last")
    return layers


def _is_plain_chain(calls: Sequence[LayerCall]) -> bool:
    return not shares_parameters(calls) and all(map(_is_plain, calls))


def _is_plain(call: LayerCall) -> bool:
    is_frozen = any(isinstance(value, FrozenSlot) for value in call.options.values())
    is_grouped = call.options.get("groups", 1) > 1
    takes_a_sequence = call.name == "linear" and len(call.input_shape) > 1
    return call.name in _PLAIN_LAYERS and not (is_frozen or is_grouped or takes_a_sequence)


def _sizes_to_try(sizes: Sequence[int], mode: TracingMode) -> list[int]:
    """Return all the smallest sizes, and a few of the rest from the largest down."""
    count = _FEW_SIZES if mode == _MEASURING_GRADIENTS else _MANY_SIZES  # Few runs measure gradients.
    rest = sizes[count:]
    stride = 1 + len(rest) // _FEW_SIZES
    return [*sizes[:count], *rest[::-stride]]


def _as_layers(calls: Sequence[LayerCall]) -> list[LayerCall]:
    """Return the calls that change something, with their options named and normalized."""
    named = [with_named_options(call) for call in calls]
    return [normalized(call) for call in bypassing(named, _does_nothing)]


def _does_nothing(call: LayerCall) -> bool:
    if call.name == "dropout":
        return not (call.options["training"] and call.options["p"])
    return call.name in ("reshape", "expand", "repeat") and call.input_shape == call.output_shape


def _with_statistics_of(in_evaluation: Sequence[LayerCall], in_training: Sequence[LayerCall]) -> list[LayerCall]:
    """Give a BatchNorm that trains without running statistics those of its evaluation, which it must leave alone."""
    norms = [call for call in in_evaluation if call.name == "batch_norm"]
    if any(norm.options["training"] for norm in norms):
        raise Unrecognized("its batch_norm mixes the samples in evaluation too")
    calls = []
    for call in in_training:
        if call.name == "batch_norm" and norms:
            evaluated = norms.pop(0).options
            if call.options["running_mean"] is None:
                statistics = {name: evaluated[name] for name in ("running_mean", "running_var")}
                calls.append(replace(call, options={**call.options, **statistics, "momentum": None}))
                continue
        calls.append(call)
    return calls


def _as_evaluated(calls: Sequence[LayerCall]) -> list[LayerCall]:
    """Return the graph as the engines evaluate it: without dropout, and with BatchNorm's running statistics."""
    evaluated = bypassing(calls, lambda call: call.name == "dropout")
    return [_with_running_statistics(call) if call.name == "batch_norm" else call for call in evaluated]


def _with_running_statistics(call: LayerCall) -> LayerCall:
    return replace(call, options={**call.options, "training": False, "counter": None, "momentum": None})


def _pooling_first(calls: list[LayerCall]) -> list[LayerCall]:
    """Move each max-pool before its ReLU. That is the same function, and leaves the ReLU a quarter of the values."""
    reads = readers(calls)
    for i in range(1, len(calls)):
        relu, pool = calls[i - 1 : i + 1]
        if relu.name == "relu" and pool.name == "max_pool2d" and pool.inputs == (i,) and reads[i] == 1:
            calls[i - 1] = replace(pool, inputs=relu.inputs)
            calls[i] = replace(relu, inputs=(i,), input_shape=pool.output_shape, output_shape=pool.output_shape)
    return calls
