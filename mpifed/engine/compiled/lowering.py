"""From a recognized graph to the layers that have kernels. A call may need none of them, or several.

Values are numbered anew: 0 is the network's input, and layer i gives value i + 1. Each value has one reader that is
no branch, so every layer can simply set the gradient of its input.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpifed.engine.compiled import tables
from mpifed.engine.compiled.program import LayerKind
from mpifed.engine.graph import LayerCall, bypassing, is_trained, readers
from mpifed.engine.rearrangements import REARRANGEMENTS
from mpifed.ragged import Array

Layer = dict[str, Any]
"""The fields of a `LAYER` record by name. Those that are missing are 0.

Until it is placed, a layer also has the values that it reads as `source` and `base_source`, and its table as `entries`.
"""

_FEWEST_WINOGRAD_CHANNELS = 4
_WINOGRAD_BLOCK = 64
_USUAL_BATCH = 32
_WITHOUT_OPTIONS = {
    "relu": LayerKind.RELU,
    "tanh": LayerKind.TANH,
    "silu": LayerKind.SILU,
    "log_softmax": LayerKind.LOG_SOFTMAX,
    "offset": LayerKind.OFFSET,
}
_ABSORB_A_RELU = (LayerKind.NORMALIZATION, LayerKind.ADD)


def lower(calls: Sequence[LayerCall]) -> list[Layer]:
    """Return the layers that do the calls' work. A reshape needs none, since the batch is the last axis."""
    calls = bypassing(calls, lambda call: call.name == "reshape")
    reads = readers(calls)
    layers: list[Layer] = []
    new_numbers = [0]

    def append(layer: Layer, source: int, base_source: int | None = None) -> int:
        layers.append(layer | {"source": source, "base_source": base_source})
        return len(layers)

    for call in calls:
        sources = [new_numbers[value] for value in call.inputs]
        value = sources[0]
        is_only_reader = reads[call.inputs[0]] == 1
        if call.name == "add":
            # The sum can overwrite its base, unless something else reads that.
            base, term = sources if is_only_reader else sources[::-1]
            value = append(new_layer(LayerKind.ADD, call.input_shape, call.output_shape), term, base)
        elif call.name == "cat":
            whole = None
            for layer, part in zip(_placements(call), sources, strict=True):
                whole = value = append(layer, part, whole)
        elif call.name == "relu" and is_only_reader and value and layers[value - 1]["kind"] in _ABSORB_A_RELU:
            layers[value - 1]["then_relu"] = True
        else:
            for layer in _layers_of(call):
                value = append(layer, value)
        new_numbers.append(value)
    return _with_branches(layers)


def new_layer(kind: LayerKind, input_shape: Sequence[int], output_shape: Sequence[int], /, **fields: Any) -> Layer:
    layer: Layer = {"kind": kind, "weight": -1, "bias": -1, "trains_weight": False, "trains_bias": False}
    layer["input_size"] = math.prod(input_shape)
    layer["output_size"] = math.prod(output_shape)
    layer.update(zip(("channels", "rows", "columns"), input_shape, strict=False))
    layer.update(zip(("out_channels", "out_rows", "out_columns"), output_shape, strict=False))
    return layer | fields


def _with_branches(layers: Sequence[Layer]) -> list[Layer]:
    """Let all readers of a value but the last read it through a branch, which adds their gradient to that one's."""
    ends = ("source", "base_source")
    reads_left = Counter(layer[end] for layer in layers for end in ends)
    branched: list[Layer] = []
    new_numbers = [0]
    for layer in layers:
        renumbered = dict(layer)
        for end in ends:
            if layer[end] is None:
                continue
            renumbered[end] = new_numbers[layer[end]]
            reads_left[layer[end]] -= 1
            if reads_left[layer[end]]:
                shape = (layer["input_size"],)
                branched.append(new_layer(LayerKind.BRANCH, shape, shape, source=renumbered[end], base_source=None))
                renumbered[end] = len(branched)
        branched.append(renumbered)
        new_numbers.append(len(branched))
    return branched


def _layers_of(call: LayerCall) -> list[Layer]:
    """Return the layers, one after another, for a call with one input."""
    shapes = (call.input_shape, call.output_shape)
    options = call.options
    match call.name:
        case "linear":
            return _dense_layers(call)
        case "conv2d":
            return _convolution_layers(*shapes, _window_fields(call, options["weight"].shape[2:]), call)
        case "max_pool2d":
            return [new_layer(LayerKind.POOL, *shapes, **_window_fields(call, options["kernel_size"]))]
        case "batch_norm" | "group_norm" | "layer_norm":
            return [_normalization(call)]
        case "embedding":
            padding_token = -1 if options["padding_idx"] is None else options["padding_idx"]
            fields = {"columns": call.output_shape[-1], "padding_token": padding_token, **_parameter_fields(call)}
            return [new_layer(LayerKind.EMBEDDING, *shapes, **fields)]
        case "dropout":
            kept = 1 - options["p"]
            return [new_layer(LayerKind.DROPOUT, *shapes, factor=1 / kept, kept=kept)]
        case "leaky_relu":
            return [new_layer(LayerKind.LEAKY_RELU, *shapes, factor=options["negative_slope"])]
        case "hardtanh" | "relu6":
            return [
                new_layer(LayerKind.CLAMP, *shapes, least=options.get("min_val", 0), most=options.get("max_val", 6))
            ]
        case "gelu":
            return [new_layer(LayerKind.GELU if options["approximate"] == "none" else LayerKind.TANH_GELU, *shapes)]
        case "avg_pool2d" | "adaptive_avg_pool2d":
            return [_sums(*shapes, tables.of_average_pool(call))]
        case "mean" | "sum":
            return [_sums(*shapes, tables.of_reduction(call))]
        case name if name in REARRANGEMENTS:
            return [_sums(*shapes, tables.of_rearrangement(call))]
    return [new_layer(_WITHOUT_OPTIONS[call.name], *shapes, **_parameter_fields(call))]


def _sums(input_shape: Sequence[int], output_shape: Sequence[int], entries: Array) -> Layer:
    return new_layer(LayerKind.SUMS, (math.prod(input_shape),), (math.prod(output_shape),), entries=entries)


def _dense_layers(call: LayerCall) -> list[Layer]:
    """Return a dense layer. On a sequence it is a 1 x 1 convolution, between two transpositions."""
    outputs, inputs = call.options["weight"].shape
    positions = math.prod(call.input_shape[:-1])
    if positions == 1:
        return [new_layer(LayerKind.DENSE, (inputs,), (outputs,), **_parameter_fields(call))]
    window = {"kernel_rows": 1, "kernel_columns": 1, "row_stride": 1, "column_stride": 1}
    window |= {"row_padding": 0, "column_padding": 0}
    return [
        _sums(call.input_shape, call.input_shape, tables.of_transposition(positions, inputs)),
        *_convolution_layers((inputs, positions, 1), (outputs, positions, 1), window, call),
        _sums(call.output_shape, call.output_shape, tables.of_transposition(outputs, positions)),
    ]


def _convolution_layers(
    input_shape: Sequence[int], output_shape: Sequence[int], window: dict[str, int], call: LayerCall
) -> list[Layer]:
    """Return the quickest form of a convolution. A direct one may need a layer before it that spreads its input."""
    channels, rows, columns = input_shape
    out_channels = output_shape[0]
    groups = call.options.get("groups", 1)
    fields = window | _parameter_fields(call)
    meets_one_tap = (rows, columns) == tuple(output_shape[1:]) == (1, 1) and _is_centred(window)
    if meets_one_tap and groups == 1:
        return [new_layer(LayerKind.SINGLE_PIXEL, input_shape, output_shape, **fields)]
    is_padded_3_by_3 = tuple(window.values()) == (3, 3, 1, 1, 1, 1)
    if is_padded_3_by_3 and groups == 1 and min(channels, out_channels) >= _FEWEST_WINOGRAD_CHANNELS:
        return [_winograd(input_shape, output_shape, fields)]

    stride = window["column_stride"]
    padded_rows = rows + 2 * window["row_padding"]
    padded_columns = columns + 2 * window["column_padding"]
    spread_shape = (channels, padded_rows, math.ceil(padded_columns / stride) * stride)
    kind = LayerKind.DEPTHWISE if 1 < groups == channels == out_channels else LayerKind.CONVOLUTION
    convolution = new_layer(kind, spread_shape, output_shape, **fields)
    convolution |= {"groups": groups, "channels": channels // groups, "out_channels": out_channels // groups}
    convolution["entries"] = _patch_offsets(convolution)
    if spread_shape == tuple(input_shape) and stride == 1:
        return [convolution]
    return [new_layer(LayerKind.SPREAD, input_shape, spread_shape, **window), convolution]


def _is_centred(window: dict[str, int]) -> bool:
    """Return whether the window has several taps, and just the padding that puts the middle one on the first pixel."""
    sides = (window["kernel_rows"], window["kernel_columns"])
    return sides != (1, 1) and sides == (2 * window["row_padding"] + 1, 2 * window["column_padding"] + 1)


def _winograd(input_shape: Sequence[int], output_shape: Sequence[int], fields: dict[str, int]) -> Layer:
    """Return Winograd's convolution. It takes its filters in blocks if they outweigh a batch of the usual size."""
    channels, rows, columns = input_shape
    widest = max(channels, output_shape[0])
    tiles = math.ceil(rows / 2) * math.ceil(columns / 2)
    channels_at_once = _WINOGRAD_BLOCK if tiles * _USUAL_BATCH <= widest else widest
    return new_layer(LayerKind.WINOGRAD, input_shape, output_shape, channels_at_once=channels_at_once, **fields)


def _patch_offsets(layer: Layer) -> Array:
    """Return, for each weight of a convolution's filter, the offset of the pixel that it meets in the first patch."""
    channel, row, column = np.indices((layer["channels"], layer["kernel_rows"], layer["kernel_columns"])).reshape(3, -1)
    quotient, remainder = np.divmod(column, layer["column_stride"])
    spread_column = remainder * (layer["columns"] // layer["column_stride"]) + quotient
    return np.asarray((channel * layer["rows"] + row) * layer["columns"] + spread_column)


def _normalization(call: LayerCall) -> Layer:
    options = call.options
    shape = call.input_shape
    if call.name == "layer_norm":
        weight_size = math.prod(options["normalized_shape"])
        groups = math.prod(shape) // weight_size
        plane: tuple[int, ...] = ()
    else:
        weight_size = shape[0]
        groups = options.get("num_groups", weight_size)
        plane = shape[1:]
    columns = plane[-1] if plane else 1
    fields = {
        **_parameter_fields(call),
        "groups": groups,
        "channels": math.prod(shape) // (groups * math.prod(plane)),
        "rows": math.prod(plane) // columns,
        "columns": columns,
        "weight_size": weight_size,
        "epsilon": options["eps"],
        "counter": options["counter"].offset if options.get("counter") else -1,
    }
    if call.name == "batch_norm":
        fields |= {
            "is_batch_norm": True,
            "running_mean": options["running_mean"].offset,
            "running_variance": options["running_var"].offset,
            "trains_on_batch": options["training"],
            "updates_statistics": options["momentum"] is not None,
            "momentum": options["momentum"] or 0,
        }
    return new_layer(LayerKind.NORMALIZATION, shape, shape, **fields)


def _placements(call: LayerCall) -> list[Layer]:
    """Return a layer for each part of a concatenation."""
    axis = call.options["dim"]
    before = math.prod(call.output_shape[:axis])
    after = math.prod(call.output_shape[axis + 1 :])
    whole = (before, 1, call.output_shape[axis] * after)
    layers = []
    first_column = 0
    for shape in call.options["shapes"]:
        columns = shape[axis] * after
        layers.append(new_layer(LayerKind.PLACE, (before, 1, columns), whole, first_column=first_column))
        first_column += columns
    return layers


def _parameter_fields(call: LayerCall) -> dict[str, int]:
    fields = {}
    for name in ("weight", "bias"):
        if slot := call.options.get(name):
            fields[name] = slot.offset
            fields[f"trains_{name}"] = is_trained(slot)
    if "weight" in fields:
        fields["weight_size"] = call.options["weight"].size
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
