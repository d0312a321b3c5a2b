"""From a recognized network to the kernels' program: its layers, and where each keeps its values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpifed.engine.alignment import SLACK
from mpifed.engine.compiled.program import LAYER, PIECE_VALUES, WINDOW, LayerKind, Program
from mpifed.engine.tracing import Call
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.ragged import Array

_POINTWISE = {
    "relu": LayerKind.RELU,
    "leaky_relu": LayerKind.LEAKY_RELU,
    "tanh": LayerKind.TANH,
    "dropout": LayerKind.DROPOUT,
    "log_softmax": LayerKind.LOG_SOFTMAX,
    "offset": LayerKind.OFFSET,
}
_MAY_OVERWRITE_INPUT = (LayerKind.RELU, LayerKind.TANH, LayerKind.DROPOUT)
_NEED_THEIR_OUTPUT = (LayerKind.RELU, LayerKind.TANH, LayerKind.LOG_SOFTMAX)
_Layer = dict[str, Any]


def translate(calls: Sequence[Call], model: Model) -> Program:
    layers = [layer for call in calls for layer in _layers(call)]
    inputs, outputs = layers[0]["inputs"], layers[-1]["outputs"]
    used = [value for call in calls for value in call.kwargs.values()]
    for slot in (slot for slot in model.layout.parameters if slot not in used):
        layers.append(_layer(LayerKind.UNUSED, (outputs,), (outputs,), weight=slot.offset, weights=slot.size))
    first_trained = next(number for number, layer in enumerate(layers) if max(layer["weight"], layer["bias"]) >= 0)

    widest = max(max(layer["inputs"], layer["outputs"]) for layer in layers)
    memory, masks = _assign_regions(layers, widest)
    convolutions = [layer for layer in layers if layer["kind"] == LayerKind.CONVOLUTION]
    scratch = max([widest + SLACK, *(layer["out_columns"] * (layer["out_channels"] + SLACK) for layer in convolutions)])
    pieces = [2 * len(layer["patch"]) * (layer["out_channels"] + SLACK) for layer in convolutions]
    tables = [np.zeros(0, np.int64)]
    for layer in convolutions:
        layer["table"] = sum(map(len, tables))
        tables.append(layer["patch"])

    records = np.zeros(len(layers), LAYER)
    for number, layer in enumerate(layers):
        layer["passes_back"], layer["takes_samples"] = number > first_trained, number == 0
        records[number] = tuple(layer.get(name, 0) for name in LAYER.names or ())
    factors = {
        loss_functions.cross_entropy: 0.0,
        loss_functions.mse: 1 / outputs,
        loss_functions.half_squared_distance: 0.5,
    }
    return Program(
        records,
        np.concatenate(tables),
        first_trained,
        inputs,
        outputs,
        has_images=any(layer["kind"] in (LayerKind.CONVOLUTION, LayerKind.POOL) for layer in layers),
        error_factor=factors[model.task.loss],
        samples=memory,
        targets=(targets := memory + inputs + SLACK),
        scratch=targets + outputs,
        memory=targets + outputs + scratch,
        masks=masks,
        piece=max(PIECE_VALUES, widest, *pieces),
    )


def _layers(call: Call) -> list[_Layer]:
    options = call.kwargs
    parameters = {name: options[name].offset for name in ("weight", "bias") if options.get(name)}
    parameters["weights"] = options["weight"].size if "weight" in options else 0
    match call.name:
        case "reshape":
            return []
        case "linear":
            return [_layer(LayerKind.DENSE, call.before, call.after, **parameters)]
        case "max_pool2d":
            return [_layer(LayerKind.POOL, call.before, call.after, **_window(options["kernel_size"], options))]
        case "conv2d":
            window, channels = _window(options["weight"].shape[2:], options), call.before[0]
            rows, columns = (
                side + 2 * padding for side, padding in zip(call.before[1:], options["padding"], strict=True)
            )
            wide = (channels, rows, math.ceil(columns / window["column_stride"]) * window["column_stride"])
            convolution = _layer(
                LayerKind.CONVOLUTION, wide, call.after, patch=_patch(wide, window), **window, **parameters
            )
            is_spread = wide != call.before or window["column_stride"] > 1
            return [_layer(LayerKind.SPREAD, call.before, wide, **window), convolution] if is_spread else [convolution]
    kept = 1 - options.get("p", 0)
    factor = options.get("negative_slope", 1 / kept)
    return [_layer(_POINTWISE[call.name], call.before, call.after, factor=factor, kept=kept, **parameters)]


def _layer(kind: LayerKind, before: Sequence[int], after: Sequence[int], **more: Any) -> _Layer:
    shapes = dict(zip(("channels", "rows", "columns"), before, strict=False))
    shapes |= dict(zip(("out_channels", "out_rows", "out_columns"), after, strict=False))
    sizes = {"inputs": math.prod(before), "outputs": math.prod(after)}
    return {"kind": kind, "weight": -1, "bias": -1} | sizes | shapes | more


def _window(kernel: Sequence[int], options: Any) -> dict[str, int]:
    return dict(zip(WINDOW, (*kernel, *options["stride"], *options["padding"]), strict=True))


def _patch(shape: Sequence[int], window: dict[str, int]) -> Array:
    """The offset of each weight's input, in an image that has been spread."""
    channel, row, column = np.indices((shape[0], window["kernel_rows"], window["kernel_columns"])).reshape(3, -1)
    whole, remainder = np.divmod(column, window["column_stride"])
    return np.asarray((channel * shape[1] + row) * shape[2] + remainder * (shape[2] // window["column_stride"]) + whole)


def _assign_regions(layers: list[_Layer], widest: int) -> tuple[int, int]:
    """Gradients take turns in two regions. Returns the values for one sample in the regions, and in the masks."""
    gradient, other = layers[0]["inputs"], layers[0]["inputs"] + widest
    source, end, masks, source_is_needed = 0, other + widest, 0, False
    for layer in layers:
        kind, target = layer["kind"], source
        if kind != LayerKind.UNUSED and (kind not in _MAY_OVERWRITE_INPUT or source_is_needed):
            target, end = end, end + layer["outputs"]
        if kind in (LayerKind.POOL, LayerKind.DROPOUT):
            layer["notes"], end = end, end + layer["outputs"]
        if kind == LayerKind.DROPOUT:
            layer["mask"], masks = masks, masks + layer["outputs"]
        layer["source"], layer["target"], layer["source_gradient"] = source, target, gradient
        if kind not in (*_POINTWISE.values(), LayerKind.UNUSED):
            gradient, other = other, gradient
        layer["target_gradient"], source, source_is_needed = gradient, target, kind in _NEED_THEIR_OUTPUT
    return end, masks
