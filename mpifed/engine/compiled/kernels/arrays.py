"""Filling, copying, scaling, summing and transposing."""

from typing import Any

from numba import types

from mpifed.engine.compiled.kernels.vectors import (
    Emitter,
    Pointer,
    VectorType,
    at,
    fma,
    inlined,
    intrinsic,
    kernel,
    lanes,
    load,
    loader,
    splat,
    store,
)

_SUM_LANES = 32
"""A total is made of this many partial sums, on any CPU."""
_load_for_sum = loader(_SUM_LANES)


@inlined
def padded(size: int, like: Pointer) -> int:
    """Rounded up to whole vectors."""
    step: int = lanes(like)
    return (size + step - 1) & -step


@inlined
def fill(target: Pointer, size: int, number: float) -> None:
    for i in range(0, size, lanes(target)):
        store(target, i, size, splat(target, number))


@inlined
def copy(target: Pointer, source: Pointer, size: int) -> None:
    for i in range(0, size, lanes(target)):
        store(target, i, size, load(source, i, size))


@inlined
def scale(values: Pointer, size: int, factor: float) -> None:
    for i in range(0, size, lanes(values)):
        store(values, i, size, load(values, i, size) * factor)


@kernel
def total(values: Pointer, size: int) -> Any:
    sums = _load_for_sum(values, 0, size)
    for i in range(_SUM_LANES, size, _SUM_LANES):
        sums += _load_for_sum(values, i, size)
    return _sum_of_lanes(sums)


@kernel
def total_of_squares(values: Pointer, size: int) -> Any:
    sums = splat(_load_for_sum(values, 0, 0), 0.0)
    for i in range(0, size, _SUM_LANES):
        some = _load_for_sum(values, i, size)
        sums = fma(some, some, sums)
    return _sum_of_lanes(sums)


@kernel
def transpose(target: Pointer, pitch: int, source: Pointer, source_pitch: int, rows: int, columns: int) -> None:
    """`source` is [rows, columns]. What is left of a target's row, up to its pitch, may get repeats."""
    side = lanes(target)
    for column in range(0, columns, side):
        for row in range(0, rows, side):
            corner, source_corner = at(target, column * pitch + row), at(source, row * source_pitch + column)
            _transpose_square(corner, pitch, source_corner, source_pitch, rows - row, columns - column, pitch - row)


@intrinsic
def _sum_of_lanes(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Emitter(context, builder, vector).totals(values)[0]

    return vector.dtype(vector), emit


@intrinsic
def _transpose_square(
    typing: Any, target: Any, pitch: Any, source: Any, source_pitch: Any, rows: Any, columns: Any, room: Any
) -> Any:
    """One vector's lanes each way, in registers. It reads whole vectors, so the source needs slack at its end."""
    kind = VectorType(target.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, pitch, source, source_pitch, rows, columns, room = values
        emitter, side, number = Emitter(context, builder, kind), kind.lanes, pitch.type
        last_row, vectors = builder.sub(rows, number(1)), []
        for row in map(number, range(side)):
            clamped = builder.select(builder.icmp_signed("<", row, last_row), row, last_row)
            vectors.append(emitter.load(builder.gep(source, [builder.mul(clamped, source_pitch)])))
        # Swap the off-diagonal quarters of each square of side 2, then 4, and so on.
        for half in (2**level for level in range(side.bit_length() - 1)):
            upper = [side + lane - half if lane & half else lane for lane in range(side)]
            lower = [side + lane if lane & half else lane + half for lane in range(side)]
            for row in (row for row in range(side) if not row & half):
                pair = vectors[row], vectors[row + half]
                vectors[row], vectors[row + half] = emitter.shuffle(*pair, upper), emitter.shuffle(*pair, lower)
        for column, vector in enumerate(vectors):
            with builder.if_then(builder.icmp_signed("<", number(column), columns), likely=True):
                emitter.store(builder.gep(target, [builder.mul(number(column), pitch)]), vector, room)

    return types.void(target, types.int64, source, *[types.int64] * 4), emit
