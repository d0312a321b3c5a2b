"""The tables of `kernels.layers.sums`: which inputs go into each output, and what their sum is divided by."""

import math
from collections.abc import Iterator

import numpy as np

from mpifed.engine.graph import LayerCall
from mpifed.engine.rearrangements import sources
from mpifed.ragged import Array

_NO_TERM = -1


def of_rearrangement(call: LayerCall) -> Array:
    return _table(sources(call)[:, None], divisors=1)


def of_transposition(rows: int, columns: int) -> Array:
    return _table(np.arange(rows * columns).reshape(rows, columns).T.reshape(-1, 1), divisors=1)


def of_reduction(call: LayerCall) -> Array:
    """Return the table of a mean or a sum over some axes."""
    axes = call.options["dim"]
    places = np.arange(math.prod(call.input_shape)).reshape(call.input_shape)
    terms = np.moveaxis(places, axes, range(-len(axes), 0)).reshape(math.prod(call.output_shape), -1)
    return _table(terms, divisors=terms.shape[1] if call.name == "mean" else 1)


def of_average_pool(call: LayerCall) -> Array:
    channels, rows, columns = call.input_shape
    windows = []
    divisors = []
    for in_rows, row_count in _windows(call, axis=0):
        for in_columns, column_count in _windows(call, axis=1):
            windows.append([row * columns + column for row in in_rows for column in in_columns])
            divisors.append(call.options.get("divisor_override") or row_count * column_count)

    in_a_plane = np.full((len(windows), max(map(len, windows))), _NO_TERM)
    for terms, window in zip(in_a_plane, windows, strict=True):
        terms[: len(window)] = window
    planes = rows * columns * np.arange(channels)[:, None, None]
    terms = np.where(in_a_plane == _NO_TERM, _NO_TERM, planes + in_a_plane)
    return _table(terms.reshape(-1, in_a_plane.shape[1]), np.tile(divisors, channels))


def _windows(call: LayerCall, axis: int) -> Iterator[tuple[range, int]]:
    """Yield each window along an image's rows or columns: the pixels that it has, and how many it counts."""
    length = call.input_shape[1 + axis]
    count = call.output_shape[1 + axis]
    for number in range(count):
        if call.name == "adaptive_avg_pool2d":
            inside = range(number * length // count, math.ceil((number + 1) * length / count))
            yield inside, len(inside)
        else:
            padding = call.options["padding"][axis]
            start = number * call.options["stride"][axis] - padding
            end = min(start + call.options["kernel_size"][axis], length + padding)
            inside = range(max(start, 0), min(end, length))
            yield inside, end - start if call.options["count_include_pad"] else len(inside)


def _table(terms: Array, divisors: Array | int) -> Array:
    """Return the table of those terms, which have a row for each output."""
    is_term = terms != _NO_TERM
    heads = np.stack(np.broadcast_arrays(is_term.sum(axis=1), divisors), axis=1)
    return np.asarray(np.hstack([heads, terms])[np.hstack([np.ones_like(heads, bool), is_term])], np.int64)
