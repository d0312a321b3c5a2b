"""A batch from the stored samples, standardized and augmented as `SampleStore` does it."""

from typing import Any

import numpy as np
from numba import types

from mpifed.engine.compiled.kernels.arrays import fill, padded, transpose
from mpifed.engine.compiled.kernels.constants import CROP_PADDING, PURPOSE_AUGMENT
from mpifed.engine.compiled.kernels.dense import takes_dots
from mpifed.engine.compiled.kernels.passes import BatchPass, region
from mpifed.engine.compiled.kernels.shuffling import derive
from mpifed.engine.compiled.kernels.vectors import (
    Emitter,
    Pointer,
    VectorType,
    at,
    inlined,
    intrinsic,
    kernel,
    lanes,
    load,
    pointer,
    prefetch,
    reverse,
    store,
)
from mpifed.engine.compiled.program import Program, SampleArrays

_LINE, _LINES_AHEAD, _ROWS_AHEAD = 64, 16, 6


@inlined
def _ask_ahead(program: Program, samples: SampleArrays, row: int) -> None:
    """Shuffled samples are far apart, so the CPU cannot guess which come next. It does follow a long one."""
    start = row * program.inputs
    for i in range(0, min(program.inputs + _LINE - 1, _LINES_AHEAD * _LINE) if len(samples.pixels) else 0, _LINE):
        prefetch(at(pointer(samples.pixels), start + i))
    line = _LINE // samples.floats.itemsize
    for i in range(0, min(program.inputs + line - 1, _LINES_AHEAD * line) if len(samples.floats) else 0, line):
        prefetch(at(pointer(samples.floats), start + i))


@inlined
def gather(program: Program, samples: SampleArrays, rows: Pointer, known: int, key: Any, run: BatchPass) -> None:
    """The batch is the first of the `known` rows."""
    inputs, mean, gain = program.inputs, pointer(samples.mean), pointer(samples.gain)
    pitch, side = padded(inputs, mean), lanes(mean)
    for place in range(run.size):
        _ask_ahead(program, samples, rows[min(place + _ROWS_AHEAD, known - 1)])
        row, start = at(run.samples, place * pitch), rows[place] * inputs
        if samples.image_columns:
            _crop_and_flip(row, samples, start, inputs, derive(derive(key, PURPOSE_AUGMENT), place))
        elif samples.integer_bytes:
            for i in range(inputs):
                row[i] = _integer(samples, start + i)
        elif len(samples.pixels):
            for i in range(0, inputs, side):
                value = _load_bytes(at(pointer(samples.pixels), start + i), inputs - i, mean)
                store(row, i, pitch, (value - load(mean, i, pitch)) * load(gain, i, pitch))
            continue
        source = at(pointer(samples.floats), start) if len(samples.floats) and not samples.image_columns else row
        for i in range(0, inputs, side):
            store(row, i, pitch, (load(source, i, inputs) - load(mean, i, pitch)) * load(gain, i, pitch))
    if not takes_dots(program.layers[0], run):
        transpose(region(run, 0), run.pitch, run.samples, pitch, run.size, inputs)


@inlined
def gather_targets(program: Program, samples: SampleArrays, rows: Pointer, run: BatchPass) -> None:
    targets, labels, values = region(run, program.targets), pointer(samples.labels), pointer(samples.targets)
    for place in range(run.size):
        if len(samples.labels):
            targets[place] = labels[rows[place]]
        else:
            for output in range(program.outputs):
                targets[output * run.pitch + place] = values[rows[place] * program.outputs + output]


@kernel
def _crop_and_flip(target: Pointer, samples: SampleArrays, start: int, size: int, key: Any) -> None:
    rows, columns, shifts = samples.image_rows, samples.image_columns, np.uint64(2 * CROP_PADDING + 1)
    down: Any = np.int64(derive(key, 0) % shifts) - CROP_PADDING
    across: Any = np.int64(derive(key, 1) % shifts) - CROP_PADDING
    first, last = max(-across, 0), min(columns - across, columns)  # the columns that show the image
    fill(target, 0 if samples.reflects else size, 0.0)
    for plane in range(0, size, rows * columns):
        for row in range(rows):
            if samples.reflects or 0 <= row + down < rows:
                shown, left = at(target, plane + row * columns), start + plane + _mirrored(row + down, rows) * columns
                _copy_values(at(shown, first), samples, left + first + across, last - first)
                for edge in range(abs(across) * samples.reflects):
                    column = edge if across < 0 else last + edge
                    shown[column] = _value(samples, left + _mirrored(column + across, columns))
    for line in range(0, size if derive(key, 2) & np.uint64(1) else 0, columns):
        _flip(at(target, line), columns)


@inlined
def _copy_values(target: Pointer, samples: SampleArrays, start: int, size: int) -> None:
    if len(samples.floats) or samples.integer_bytes:
        for i in range(size):
            target[i] = _value(samples, start + i)
    else:
        for i in range(0, size, lanes(target)):
            store(target, i, size, _load_bytes(at(pointer(samples.pixels), start + i), size - i, target))


@inlined
def _flip(line: Pointer, size: int) -> None:
    """Swaps the two ends, and works inward."""
    side, left, right = lanes(line), 0, size
    while right - left >= side:
        one, other = load(line, left, size), load(line, right - side, size)
        store(line, left, size, reverse(other))
        store(line, right - side, size, reverse(one))
        left, right = left + side, right - side
    for i in range((right - left) // 2):
        line[left + i], line[right - 1 - i] = line[right - 1 - i], line[left + i]


@inlined
def _mirrored(place: Any, size: int) -> Any:
    return size - 1 - abs(size - 1 - abs(place))


@inlined
def _value(samples: SampleArrays, place: int) -> Any:
    if len(samples.floats):
        return np.float64(pointer(samples.floats)[place])
    return np.float64(_integer(samples, place) if samples.integer_bytes else np.int64(pointer(samples.pixels)[place]))


@inlined
def _integer(samples: SampleArrays, place: int) -> int:
    """A signed one, from its bytes with the least first."""
    size, value = samples.integer_bytes, 0
    for byte in range(size):
        value |= np.int64(pointer(samples.pixels)[place * size + byte]) << (8 * (byte + 8 - size))  # type: ignore[assignment]
    return value >> (8 * (8 - size))


@intrinsic
def _load_bytes(typing: Any, start: Any, count: Any, like: Any) -> Any:
    kind = VectorType(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = Emitter(context, builder, VectorType(types.uint8, kind.lanes)).load(*values[:2])
        return builder.uitofp(loaded, context.get_value_type(kind))

    return kind(start, types.int64, like), emit
