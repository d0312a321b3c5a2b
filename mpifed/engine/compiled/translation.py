"""From a recognized chain to the kernels' program: its layers, and where each keeps its values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpifed.engine.alignment import SLACK
from mpifed.engine.compiled.program import LAYER, PIECE_VALUES, LayerKind, Program
from mpifed.engine.recognition import parameters_of
from mpifed.engine.tracing import LayerCall
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.ragged import Array

_Layer = dict[str, Any]
"""The fields of a `LAYER` record by name. Those that are missing are 0."""

_KEEP_THEIR_SHAPE = {
    "relu": LayerKind.RELU,
    "leaky_relu": LayerKind.LEAKY_RELU,
    "tanh": LayerKind.TANH,
    "dropout": LayerKind.DROPOUT,
    "log_softmax": LayerKind.LOG_SOFTMAX,
    "offset": LayerKind.OFFSET,
}
_OVERWRITE_THEIR_GRADIENT = (*_KEEP_THEIR_SHAPE.values(), LayerKind.UNUSED)
_MAY_OVERWRITE_THEIR_INPUT = (LayerKind.RELU, LayerKind.TANH, LayerKind.DROPOUT)
_NEED_THEIR_OUTPUT = (LayerKind.RELU, LayerKind.TANH, LayerKind.LOG_SOFTMAX)


def translate(calls: Sequence[LayerCall], model: Model) -> Program:
    """Return the program of a chain that `recognize` found in the model."""
    layers = [layer for call in calls for layer in _layers_of(call)]
    input_size = layers[0]["input_size"]
    output_size = layers[-1]["output_size"]
    used = parameters_of(calls)
    for slot in model.layout.parameters:
        if slot not in used:
            shape = (output_size,)
            layers.append(_layer(LayerKind.UNUSED, shape, shape, weight=slot.offset, weight_size=slot.size))
    first_trained = next(number for number, layer in enumerate(layers) if layer["weight"] >= 0 or layer["bias"] >= 0)
    for number, layer in enumerate(layers):
        layer["is_first"] = number == 0
        layer["needs_input_gradient"] = number > first_trained

    convolutions = [layer for layer in layers if layer["kind"] == LayerKind.CONVOLUTION]
    patch_offsets = _assign_patch_offsets(convolutions)
    mask_size = _assign_masks(layers)

    # The workspace holds the layers' regions, the gathered samples, the targets and a scratch region, in that order.
    widest = max(max(layer["input_size"], layer["output_size"]) for layer in layers)
    samples_region = _assign_regions(layers, widest)
    targets_region = samples_region + input_size + SLACK
    scratch_region = targets_region + output_size
    scratch_size = widest + SLACK
    piece_size = max(PIECE_VALUES, widest)
    for layer in convolutions:
        padded_channels = layer["out_channels"] + SLACK
        patch = layer["weight_size"] // layer["out_channels"]
        scratch_size = max(scratch_size, layer["out_columns"] * padded_channels)
        piece_size = max(piece_size, 2 * patch * padded_channels)  # for the gradient and its transpose

    error_factors = {
        loss_functions.cross_entropy: 0.0,
        loss_functions.mse: 1 / output_size,
        loss_functions.half_squared_distance: 0.5,
    }
    return Program(
        layers=as_records(layers, LAYER),
        patch_offsets=patch_offsets,
        first_trained=first_trained,
        input_size=input_size,
        output_size=output_size,
        has_images=any(layer["kind"] in (LayerKind.CONVOLUTION, LayerKind.POOL) for layer in layers),
        error_factor=error_factors[model.task.loss],
        samples_region=samples_region,
        targets_region=targets_region,
        scratch_region=scratch_region,
        memory_size=scratch_region + scratch_size,
        mask_size=mask_size,
        piece_size=piece_size,
    )


def as_records(rows: Sequence[dict[str, Any]], dtype: np.dtype[Any]) -> Array:
    """Return the dictionaries as an array of records. A field that one of them lacks is 0."""
    names = dtype.names or ()
    return np.array([tuple(row.get(name, 0) for name in names) for row in rows], dtype)


def _layers_of(call: LayerCall) -> list[_Layer]:
    """Return the layers that do one call's work. A reshape needs none, since the batch is the last axis."""
    shapes = (call.input_shape, call.output_shape)
    match call.name:
        case "reshape":
            return []
        case "linear":
            return [_layer(LayerKind.DENSE, *shapes, **_parameter_fields(call))]
        case "conv2d":
            return _convolution_layers(call)
        case "max_pool2d":
            return [_layer(LayerKind.POOL, *shapes, **_window_fields(call, call.options["kernel_size"]))]
        case "dropout":
            kept = 1 - call.options["p"]
            return [_layer(LayerKind.DROPOUT, *shapes, factor=1 / kept, kept=kept)]
        case "leaky_relu":
            return [_layer(LayerKind.LEAKY_RELU, *shapes, factor=call.options["negative_slope"])]
    return [_layer(_KEEP_THEIR_SHAPE[call.name], *shapes, **_parameter_fields(call))]


def _convolution_layers(call: LayerCall) -> list[_Layer]:
    """Return a convolution, after a layer that spreads its input if it has padding or a stride across."""
    window = _window_fields(call, call.options["weight"].shape[2:])
    stride = window["column_stride"]
    channels, rows, columns = call.input_shape
    padded_rows = rows + 2 * window["row_padding"]
    padded_columns = columns + 2 * window["column_padding"]
    spread_shape = (channels, padded_rows, math.ceil(padded_columns / stride) * stride)
    convolution = _layer(LayerKind.CONVOLUTION, spread_shape, call.output_shape, **window, **_parameter_fields(call))
    if spread_shape == call.input_shape and stride == 1:
        return [convolution]
    return [_layer(LayerKind.SPREAD, call.input_shape, spread_shape, **window), convolution]


def _layer(kind: LayerKind, input_shape: Sequence[int], output_shape: Sequence[int], /, **fields: Any) -> _Layer:
    layer: _Layer = {"kind": kind, "weight": -1, "bias": -1}
    layer["input_size"] = math.prod(input_shape)
    layer["output_size"] = math.prod(output_shape)
    layer.update(zip(("channels", "rows", "columns"), input_shape, strict=False))
    layer.update(zip(("out_channels", "out_rows", "out_columns"), output_shape, strict=False))
    return layer | fields


def _parameter_fields(call: LayerCall) -> dict[str, int]:
    weight = call.options.get("weight")
    bias = call.options.get("bias")
    fields = {}
    if weight is not None:
        fields["weight"] = weight.offset
        fields["weight_size"] = weight.size
    if bias is not None:
        fields["bias"] = bias.offset
    return fields


def _window_fields(call: LayerCall, kernel_size: Sequence[int]) -> dict[str, int]:
    stride = call.options["stride"]
    padding = call.options["padding"]
    return {
        "kernel_rows": kernel_size[0],
        "kernel_columns": kernel_size[1],
        "row_stride": stride[0],
        "column_stride": stride[1],
        "row_padding": padding[0],
        "column_padding": padding[1],
    }


def _assign_patch_offsets(convolutions: list[_Layer]) -> Array:
    """Return the offsets of all convolutions' first patches, and tell each layer where its own start."""
    offsets = np.zeros(0, np.int64)
    for layer in convolutions:
        patch_shape = (layer["channels"], layer["kernel_rows"], layer["kernel_columns"])
        channel, row, column = np.indices(patch_shape).reshape(3, -1)
        quotient, remainder = np.divmod(column, layer["column_stride"])
        spread_column = remainder * (layer["columns"] // layer["column_stride"]) + quotient
        pixels = (channel * layer["rows"] + row) * layer["columns"] + spread_column
        layer["first_patch_offset"] = len(offsets)
        offsets = np.concatenate([offsets, pixels])
    return offsets


def _assign_masks(layers: list[_Layer]) -> int:
    """Lay the dropout masks end to end, and return their values for one sample."""
    end = 0
    for layer in layers:
        if layer["kind"] == LayerKind.DROPOUT:
            layer["mask"] = end
            end += layer["output_size"]
    return end


def _assign_regions(layers: list[_Layer], widest: int) -> int:
    """Give each layer its regions, and return where the last one ends.

    The network's input comes first. Then come two regions in which the gradients take turns, and then the outputs.
    """
    activation = 0
    gradient: int = layers[0]["input_size"]
    spare_gradient = gradient + widest
    end = spare_gradient + widest
    input_is_needed = False  # by the backward pass of the layer before
    for layer in layers:
        kind = layer["kind"]
        layer["input"] = activation
        overwrites_input = kind in _MAY_OVERWRITE_THEIR_INPUT and not input_is_needed
        if not overwrites_input and kind != LayerKind.UNUSED:
            activation = end
            end += layer["output_size"]
        layer["output"] = activation
        input_is_needed = kind in _NEED_THEIR_OUTPUT

        if kind in (LayerKind.POOL, LayerKind.DROPOUT):
            layer["saved"] = end
            end += layer["output_size"]

        layer["input_gradient"] = gradient
        if kind not in _OVERWRITE_THEIR_GRADIENT:
            gradient, spare_gradient = spare_gradient, gradient
        layer["output_gradient"] = gradient
    return end
