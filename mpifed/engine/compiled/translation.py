"""From a recognized graph to the kernels' program: its layers, their tables, and the memory that they need."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpifed.engine.alignment import SLACK
from mpifed.engine.compiled.lowering import Layer, lower, new_layer
from mpifed.engine.compiled.program import LAYER, MOST_LANES, PIECE_VALUES, TILE_SAMPLES_AT_ONCE, LayerKind, Program
from mpifed.engine.compiled.regions import assign_regions
from mpifed.engine.graph import LayerCall, parameters_of, shares_parameters
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.ragged import Array

_TAKE_PADDED_BATCHES = {
    LayerKind.DENSE,
    LayerKind.RELU,
    LayerKind.LEAKY_RELU,
    LayerKind.TANH,
    LayerKind.DROPOUT,
    LayerKind.LOG_SOFTMAX,
    LayerKind.OFFSET,
    LayerKind.UNUSED,
}
_PREDICTED_AT_ONCE = 48
_LARGE_NETWORK = 2**18
"""With more values than this for a sample, a network predicts for one vector of samples at a time, to save memory."""


def translate(calls: Sequence[LayerCall], model: Model) -> Program:
    """Return the program of a graph that `recognize` found in the model."""
    layers = lower(calls)
    input_size = layers[0]["input_size"]
    output_size = layers[-1]["output_size"]
    layers[0]["is_first"] = True
    used = set(parameters_of(calls))
    for slot in model.layout.parameters:
        if slot not in used:
            fields = {"weight": slot.offset, "weight_size": slot.size, "source": len(layers), "base_source": None}
            layers.append(new_layer(LayerKind.UNUSED, (output_size,), (output_size,), trains_weight=True, **fields))
    tables = _join_tables(layers)
    mask_size = _assign_masks(layers)

    # The workspace holds the layers' regions, the gathered samples, the targets and a scratch region, in that order.
    samples_region = assign_regions(layers)
    targets_region = samples_region + input_size + SLACK
    scratch_region = targets_region + output_size
    memory_size = scratch_region + max(map(_scratch_size, layers)) + SLACK
    error_factors = {
        loss_functions.cross_entropy: 0.0,
        loss_functions.mse: 1 / output_size,
        loss_functions.half_squared_distance: 0.5,
    }
    return Program(
        layers=as_records(layers, LAYER),
        tables=tables,
        input_size=input_size,
        output_size=output_size,
        pads_batches=all(layer["kind"] in _TAKE_PADDED_BATCHES for layer in layers),
        shares_parameters=shares_parameters(calls),
        predicted_at_once=_PREDICTED_AT_ONCE if memory_size <= _LARGE_NETWORK else MOST_LANES,
        error_factor=error_factors[model.task.loss],
        samples_region=samples_region,
        targets_region=targets_region,
        scratch_region=scratch_region,
        memory_size=memory_size,
        mask_size=mask_size,
        piece_size=max(PIECE_VALUES, *map(_piece_size, layers)),
        longest_side=max(PIECE_VALUES, *map(_longest_side, layers)),
    )


def as_records(rows: Sequence[dict[str, Any]], dtype: np.dtype[Any]) -> Array:
    """Return the dictionaries as an array of records. A field that one of them lacks is 0."""
    names = dtype.names or ()
    return np.array([tuple(row.get(name, 0) for name in names) for row in rows], dtype)


def _join_tables(layers: Sequence[Layer]) -> Array:
    """Return all layers' tables end to end, and tell each layer where its own starts."""
    pieces = [np.zeros(0, np.int64)]
    end = 0
    for layer in layers:
        if "entries" in layer:
            layer["table"] = end
            pieces.append(layer["entries"])
            end += len(layer["entries"])
    return np.concatenate(pieces)


def _assign_masks(layers: Sequence[Layer]) -> int:
    """Lay the dropout masks end to end, and return their values for one sample."""
    end = 0
    for layer in layers:
        if layer["kind"] == LayerKind.DROPOUT:
            layer["mask"] = end
            end += layer["output_size"]
    return end


def _scratch_size(layer: Layer) -> int:
    """Return the scratch that a layer needs for each sample of the capacity, which is at least a vector."""
    match layer["kind"]:
        case LayerKind.DENSE | LayerKind.SINGLE_PIXEL:
            return int(layer["input_size"])
        case LayerKind.CONVOLUTION:
            return int(layer["out_columns"] * (layer["out_channels"] + SLACK))
        case LayerKind.NORMALIZATION:
            return int(6 * layer["columns"])
        case LayerKind.WINOGRAD:
            tiles = math.ceil(TILE_SAMPLES_AT_ONCE / MOST_LANES)
            if layer["channels_at_once"] < max(layer["channels"], layer["out_channels"]):
                tiles = math.ceil(layer["rows"] / 2) * math.ceil(layer["columns"] / 2)
            return int(16 * tiles * (layer["channels"] + layer["out_channels"] + SLACK))
    return 0


def _piece_size(layer: Layer) -> int:
    """Return how much of `Workspace.gradient_piece` a layer needs."""
    match layer["kind"]:
        case LayerKind.CONVOLUTION:
            gradient_and_transpose = 2 * len(layer["entries"]) * (layer["out_channels"] + SLACK)
            return int(max(gradient_and_transpose, layer["groups"] * layer["out_channels"]))
        case LayerKind.WINOGRAD:
            rows = min(layer["channels_at_once"], layer["out_channels"])
            pitch = min(layer["channels_at_once"], layer["channels"]) + 2 * MOST_LANES
            places = 16 * (rows + 3) * pitch
            return int(max(2 * places + 2 * 9 * pitch, layer["out_channels"]))
        case LayerKind.SINGLE_PIXEL:
            return int(layer["channels"] * layer["out_channels"] + layer["weight_size"] // layer["out_channels"])
        case LayerKind.NORMALIZATION | LayerKind.DEPTHWISE | LayerKind.EMBEDDING:
            return int(2 * layer["weight_size"])
        case LayerKind.DENSE | LayerKind.OFFSET:
            return int(layer["output_size"])
    return 0


def _longest_side(layer: Layer) -> int:
    """Return how far a layer reads `Workspace.zeros` and `Workspace.arange`, apart from runs."""
    match layer["kind"]:
        case LayerKind.DENSE | LayerKind.SINGLE_PIXEL:
            return int(max(layer["input_size"], layer["output_size"]))
        case LayerKind.CONVOLUTION | LayerKind.DEPTHWISE:
            return int(max(len(layer["entries"]), layer["groups"] * layer["out_channels"]))
        case LayerKind.WINOGRAD:
            return int(max(layer["channels"], layer["out_channels"]))
        case LayerKind.NORMALIZATION:
            return int(layer["weight_size"])
    return 0
