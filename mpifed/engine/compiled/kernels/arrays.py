"""Filling, copying, adding, scaling, summing and transposing."""

from typing import Any

from numba import types

from mpifed.engine.compiled.kernels.emitter import Emitter, VectorType
from mpifed.engine.compiled.kernels.vectors import (
    Pointer,
    at,
    fma,
    inlined,
    intrinsic,
    kernel,
    lanes,
    load,
    make_load,
    splat,
    store,
)

_SUM_LANES = 32
"""A total is made of this many partial sums on any CPU, so that its bits do not depend on the vector width."""
_load_for_sum = make_load(_SUM_LANES)


@inlined
def padded(size: int, like: Pointer) -> int:
    """Return the size rounded up to whole vectors."""
    width: int = lanes(like)
    return (size + width - 1) & -width


@inlined
def fill(out: Pointer, size: int, number: float) -> None:
    for i in range(0, size, lanes(out)):
        store(out, i, size, splat(out, number))


@inlined
def copy(out: Pointer, x: Pointer, size: int) -> None:
    for i in range(0, size, lanes(out)):
        store(out, i, size, load(x, i, size))


@inlined
def add(out: Pointer, x: Pointer, y: Pointer, size: int) -> None:
    for i in range(0, size, lanes(out)):
        store(out, i, size, load(x, i, size) + load(y, i, size))


@inlined
def scale(x: Pointer, size: int, factor: float) -> None:
    for i in range(0, size, lanes(x)):
        store(x, i, size, load(x, i, size) * factor)


@kernel
def total(x: Pointer, size: int) -> Any:
    """Return sum_i x[i]."""
    sums = _load_for_sum(x, 0, size)
    for i in range(_SUM_LANES, size, _SUM_LANES):
        sums += _load_for_sum(x, i, size)
    return _sum_of_lanes(sums)


@kernel
def dot(x: Pointer, y: Pointer, size: int) -> Any:
    """Return sum_i x[i] y[i]."""
    sums = splat(_load_for_sum(x, 0, 0), 0.0)
    for i in range(0, size, _SUM_LANES):
        sums = fma(_load_for_sum(x, i, size), _load_for_sum(y, i, size), sums)
    return _sum_of_lanes(sums)


@kernel
def transpose(out: Pointer, out_pitch: int, x: Pointer, x_pitch: int, rows: int, columns: int) -> None:
    """Set out[j, i] = x[i, j], where x is [rows, columns].

    The rest of each row of `out`, up to its pitch, may get repeats of the row's last value.
    """
    side = lanes(out)
    for j in range(0, columns, side):
        for i in range(0, rows, side):
            out_corner = at(out, j * out_pitch + i)
            x_corner = at(x, i * x_pitch + j)
            _transpose_square(out_corner, out_pitch, x_corner, x_pitch, rows - i, columns - j, out_pitch - i)


@intrinsic
def _sum_of_lanes(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Emitter(context, builder, vector).totals(values)[0]

    return vector.dtype(vector), emit


@intrinsic
def _transpose_square(
    typing: Any, out: Any, out_pitch: Any, x: Any, x_pitch: Any, rows: Any, columns: Any, room: Any
) -> Any:
    """Transpose a square whose side is one vector, in registers.

    `rows` and `columns` are what is left of x, and `room` is what is left of a row of `out`. Whole vectors are read,
    so x needs slack at its end.
    """
    vector_type = VectorType(out.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, out_pitch, x, x_pitch, rows, columns, room = values
        emitter = Emitter(context, builder, vector_type)
        int64 = rows.type
        last_row = builder.sub(rows, int64(1))
        square = []
        for i in map(int64, range(emitter.lanes)):
            row = builder.select(builder.icmp_signed("<", i, last_row), i, last_row)
            square.append(emitter.load(builder.gep(x, [builder.mul(row, x_pitch)])))
        _emit_transposition(emitter, square)
        for j, vector in enumerate(square):
            with builder.if_then(builder.icmp_signed("<", int64(j), columns), likely=True):
                emitter.store(builder.gep(out, [builder.mul(int64(j), out_pitch)]), vector, room)

    return types.void(out, types.int64, x, *[types.int64] * 4), emit


def _emit_transposition(emitter: Emitter, square: list[Any]) -> None:
    """Transpose the list of vectors, by swapping the off-diagonal quarters of each square of side 2, 4 and so on."""
    side = emitter.lanes
    half = 1
    while half < side:
        upper_lanes = [side + lane - half if lane & half else lane for lane in range(side)]
        lower_lanes = [side + lane if lane & half else lane + half for lane in range(side)]
        for row in range(side):
            if not row & half:
                upper = square[row]
                lower = square[row + half]
                square[row] = emitter.shuffle(upper, lower, upper_lanes)
                square[row + half] = emitter.shuffle(upper, lower, lower_lanes)
        half *= 2
