"""The matrix product of most layers: numbers of the left factor times vectors of the right one.

Rows lie at offsets from a table, so that a convolution needs no copy of its patches.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from mpifed.engine.compiled.cpu import vector_bits
from mpifed.engine.compiled.kernels.arrays import copy
from mpifed.engine.compiled.kernels.vectors import (
    Emitter,
    Function,
    Pointer,
    VectorType,
    at,
    inlined,
    intrinsic,
    kernel,
    lanes,
    pointer,
)

_DEPTH = 128
"""Terms are summed in runs of this many, whose vectors stay in the first cache."""
_COUNTING = np.arange(_DEPTH)
_MANY_ROWS = 48
_HAS_32_REGISTERS = vector_bits() == 512


class StridedMatrix(NamedTuple):
    """Entry (i, k) is values[rows[i] * row_scale + k * step]."""

    values: Pointer
    rows: Pointer
    row_scale: int
    step: int


class RowMatrix(NamedTuple):
    """Entry (k, j) is values[rows[k] * row_scale + j]. Up to a vector past a row's end is read, and ignored."""

    values: Pointer
    rows: Pointer
    row_scale: int


class ResultMatrix(NamedTuple):
    """Entry (i, j) is values[i * pitch + j]. The product is added to it if `adds`, and otherwise to bias[i]."""

    values: Pointer
    pitch: int
    adds: bool
    bias: Pointer


@kernel
def multiply(result: ResultMatrix, left: StridedMatrix, right: RowMatrix, rows: int, columns: int, depth: int) -> None:
    side, room = lanes(result.values), _room_for_a_panel(result.values)
    for first in range(0, depth, _DEPTH):
        terms, column = min(depth - first, _DEPTH), 0
        a = StridedMatrix(at(left.values, first * left.step), left.rows, left.row_scale, left.step)
        while column < columns:
            b = RowMatrix(at(right.values, column), at(right.rows, first), right.row_scale)
            c = ResultMatrix(at(result.values, column), result.pitch, result.adds or first > 0, result.bias)
            rest = columns - column
            breadth = _breadth((rest + side - 1) // side, rows)
            if rows >= _MANY_ROWS:
                b = _packed(room, b, terms, breadth * side)
            if breadth == 1:
                _narrow_panel(c, a, b, rows, rest, terms)
            elif breadth == 2:
                _middle_panel(c, a, b, rows, rest, terms)
            elif breadth == 4 and _HAS_32_REGISTERS:
                _widest_panel(c, a, b, rows, rest, terms)
            else:
                _wide_panel(c, a, b, rows, rest, terms)
            column += breadth * side


@inlined
def _breadth(vectors: int, rows: int) -> int:
    """Of the next panel, when that many vectors are left. It changes no bit of the result."""
    if _HAS_32_REGISTERS and rows < _MANY_ROWS and vectors >= 4 and vectors != 5:
        return 4
    suits_six = (rows + 5) // 6 * 6 < (rows + 3) // 4 * 4 and rows < _MANY_ROWS
    return 1 if vectors == 1 else 2 if vectors in (2, 4) or suits_six else 3


@inlined
def _packed(room: Pointer, right: RowMatrix, terms: int, width: int) -> RowMatrix:
    """Rows that lie a power of two apart would push each other out of the cache."""
    for term in range(terms):
        copy(at(room, term * width), at(right.values, right.rows[term] * right.row_scale), width)
    return RowMatrix(room, pointer(_COUNTING), width)


@intrinsic
def _room_for_a_panel(typing: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_value_type(VectorType(like.dtype)), 3 * _DEPTH)
        return builder.bitcast(room, values[0].type)

    return like(like), emit


def _panel(height: int, breadth: int) -> Function:
    """Columns of `breadth` vectors, in tiles of `height` rows whose sums stay in registers."""

    @intrinsic
    def panel(typing: Any, c: Any, a: Any, b: Any, rows: Any, columns: Any, terms: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            c, a, b = (
                kind(*cgutils.unpack_tuple(builder, value)) for kind, value in zip(_FACTORS, values[:3], strict=True)
            )
            rows, columns, terms = values[3:]
            emitter, number = Emitter(context, builder, VectorType(signature.args[0][0].dtype)), rows.type
            with cgutils.for_range_slice(builder, number(0), rows, number(height)) as (top, _):
                tile_rows = [builder.add(top, number(row)) for row in range(height)]
                sums = _emit_sums(emitter, a, b, [at_most(builder, row, rows) for row in tile_rows], breadth, terms)
                for row, row_sums in zip(tile_rows, sums, strict=True):
                    with builder.if_then(builder.icmp_signed("<", row, rows), likely=True):
                        _emit_row(emitter, c, row, row_sums, columns)

        return types.void(c, a, b, *[types.int64] * 3), emit

    return panel


def _emit_sums(emitter: Emitter, a: Any, b: Any, rows: list[Any], breadth: int, terms: Any) -> list[list[Any]]:
    builder, side = emitter.builder, emitter.kind.lanes
    starts = [emit_row_start(builder, a, row) for row in rows]
    sums = [[cgutils.alloca_once_value(builder, emitter.zeros) for _ in range(breadth)] for _ in rows]
    with cgutils.for_range(builder, terms) as loop:
        right_row, place = emit_row_start(builder, b, loop.index), builder.mul(loop.index, a.step)
        vectors = [emitter.load(builder.gep(right_row, [terms.type(side * j)])) for j in range(breadth)]
        for start, row_sums in zip(starts, sums, strict=True):
            factor = emitter.splat(builder.load(builder.gep(start, [place])))
            for vector, running in zip(vectors, row_sums, strict=True):
                builder.store(emitter.call("fma", factor, vector, builder.load(running)), running)
    return [[builder.load(running) for running in row_sums] for row_sums in sums]


def _emit_row(emitter: Emitter, c: Any, row: Any, sums: list[Any], columns: Any) -> None:
    builder, number = emitter.builder, row.type
    start = builder.gep(c.values, [builder.mul(row, c.pitch)])
    places = [builder.gep(start, [number(emitter.kind.lanes * j)]) for j in range(len(sums))]
    counts = [None] * (len(sums) - 1) + [builder.sub(columns, number(emitter.kind.lanes * (len(sums) - 1)))]
    with builder.if_else(c.adds) as (adding, starting):
        with adding:
            for place, total, count in zip(places, sums, counts, strict=True):
                emitter.store(place, builder.fadd(emitter.load(place, count), total), count)
        with starting:
            bias = emitter.splat(builder.load(builder.gep(c.bias, [row])))
            for place, total, count in zip(places, sums, counts, strict=True):
                emitter.store(place, builder.fadd(bias, total), count)


def emit_row_start(builder: Any, matrix: Any, row: Any) -> Any:
    return builder.gep(matrix.values, [builder.mul(builder.load(builder.gep(matrix.rows, [row])), matrix.row_scale)])


def at_most(builder: Any, row: Any, rows: Any) -> Any:
    """A tile that reaches past the last row repeats it, and does not store the repeats."""
    return builder.select(builder.icmp_signed("<", row, rows), row, builder.sub(rows, row.type(1)))


_FACTORS = (ResultMatrix, StridedMatrix, RowMatrix)
# Twelve sums fit AVX2's sixteen registers. With twice as many, a product needs fewer loads.
_widest_panel, _wide_panel, _middle_panel, _narrow_panel = _panel(6, 4), _panel(4, 3), _panel(6, 2), _panel(8, 1)
