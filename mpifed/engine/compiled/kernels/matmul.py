"""The matrix product of most layers: numbers of the left factor times vectors of the right one.

As in Goto and van de Geijn (2008), "Anatomy of High-Performance Matrix Multiplication", the result is cut into panels
of a few vectors' breadth, and a panel into tiles of a few rows whose sums stay in registers.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from mpifed.engine.compiled.kernels.arrays import copy
from mpifed.engine.compiled.kernels.emitter import VECTOR_BITS, Emitter, VectorType
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, StridedMatrix, emit_clamped, emit_row_start
from mpifed.engine.compiled.kernels.vectors import Function, Pointer, at, inlined, intrinsic, kernel, lanes, pointer

_TERMS_AT_ONCE = 128
"""Terms are summed in runs of this many, whose vectors stay in the first cache. The bits depend on it."""
_ARANGE = np.arange(_TERMS_AT_ONCE)
_MANY_ROWS = 48
"""From this many rows on, it pays to copy the right factor's panel."""
_HAS_32_REGISTERS = VECTOR_BITS == 512


@kernel
def matmul(result: ResultMatrix, left: StridedMatrix, right: RowMatrix, rows: int, columns: int, depth: int) -> None:
    """Add sum_k left[i, k] right[k, j] to result[i, j], or to its bias.

    `result` is [rows, columns], `left` is [rows, depth] and `right` is [depth, columns].
    """
    width = lanes(result.values)
    room = _room_for_a_panel(result.values)
    for k in range(0, depth, _TERMS_AT_ONCE):
        terms = min(depth - k, _TERMS_AT_ONCE)
        a = StridedMatrix(at(left.values, k * left.column_step), left.rows, left.row_scale, left.column_step)
        j = 0
        while j < columns:
            b = RowMatrix(at(right.values, j), at(right.rows, k), right.row_scale)
            c = ResultMatrix(at(result.values, j), result.pitch, result.accumulates or k > 0, result.bias)
            columns_left = columns - j
            breadth = _panel_breadth((columns_left + width - 1) // width, rows)
            if rows >= _MANY_ROWS:
                b = _packed(room, b, terms, breadth * width)
            if breadth == 1:
                _panel_of_1(c, a, b, rows, columns_left, terms)
            elif breadth == 2:
                _panel_of_2(c, a, b, rows, columns_left, terms)
            elif breadth == 4 and _HAS_32_REGISTERS:
                _panel_of_4(c, a, b, rows, columns_left, terms)
            else:
                _panel_of_3(c, a, b, rows, columns_left, terms)
            j += breadth * width


@inlined
def _panel_breadth(vectors_left: int, rows: int) -> int:
    """Return how many vectors the next panel takes. The choice changes no bit of the result."""
    has_few_rows = rows < _MANY_ROWS
    if _HAS_32_REGISTERS and has_few_rows and vectors_left >= 4 and vectors_left != 5:
        return 4
    if vectors_left == 1:
        return 1
    rows_in_sixes = (rows + 5) // 6 * 6
    rows_in_fours = (rows + 3) // 4 * 4
    if vectors_left in (2, 4) or (has_few_rows and rows_in_sixes < rows_in_fours):
        return 2
    return 3


@inlined
def _packed(room: Pointer, right: RowMatrix, terms: int, columns: int) -> RowMatrix:
    """Return a contiguous copy of a panel. Rows that lie a power of two apart push each other out of the cache."""
    for k in range(terms):
        copy(at(room, k * columns), at(right.values, right.rows[k] * right.row_scale), columns)
    return RowMatrix(room, pointer(_ARANGE), columns)


@intrinsic
def _room_for_a_panel(typing: Any, like: Any) -> Any:
    """Return memory on the stack for `_packed`, whose panels are at most three vectors broad."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(VectorType(like.dtype))
        room = cgutils.alloca_once(builder, vector, 3 * _TERMS_AT_ONCE)
        return builder.bitcast(room, values[0].type)

    return like(like), emit


def _make_panel(height: int, breadth: int) -> Function:
    """Return a function that multiplies a panel of `breadth` vectors, in tiles of `height` rows."""

    @intrinsic
    def panel(typing: Any, c: Any, a: Any, b: Any, rows: Any, columns: Any, terms: Any) -> Any:
        vector_type = VectorType(c[0].dtype)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            c = ResultMatrix(*cgutils.unpack_tuple(builder, values[0]))
            a = StridedMatrix(*cgutils.unpack_tuple(builder, values[1]))
            b = RowMatrix(*cgutils.unpack_tuple(builder, values[2]))
            rows, columns, terms = values[3:]
            emitter = Emitter(context, builder, vector_type)
            int64 = rows.type
            with emitter.rolled_loop(int64(0), rows, height) as top:
                tile_rows = [builder.add(top, int64(i)) for i in range(height)]
                clamped_rows = [emit_clamped(builder, row, rows) for row in tile_rows]
                sums = _emit_tile_sums(emitter, a, b, clamped_rows, breadth, terms)
                for row, row_sums in zip(tile_rows, sums, strict=True):
                    with builder.if_then(builder.icmp_signed("<", row, rows), likely=True):
                        _emit_result_row(emitter, c, row, row_sums, columns)

        return types.void(c, a, b, *[types.int64] * 3), emit

    return panel


def _emit_tile_sums(emitter: Emitter, a: Any, b: Any, rows: list[Any], breadth: int, terms: Any) -> list[list[Any]]:
    """Return sum_k a[i, k] b[k, j] for each of the rows i, as `breadth` vectors along j."""
    builder = emitter.builder
    int64 = terms.type
    a_rows = [emit_row_start(builder, a, row) for row in rows]
    sums = [[emitter.new_sum() for _ in range(breadth)] for _ in rows]
    with emitter.rolled_loop(int64(0), terms) as k:
        b_row = emit_row_start(builder, b, k)
        a_column = builder.mul(k, a.column_step)
        b_vectors = [emitter.load(builder.gep(b_row, [int64(emitter.lanes * j)])) for j in range(breadth)]
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            a_entry = emitter.splat(builder.load(builder.gep(a_row, [a_column])))
            for b_vector, running_sum in zip(b_vectors, row_sums, strict=True):
                emitter.add_product(running_sum, a_entry, b_vector)
    return [[builder.load(running_sum) for running_sum in row_sums] for row_sums in sums]


def _emit_result_row(emitter: Emitter, c: Any, row: Any, sums: list[Any], columns: Any) -> None:
    """Add the sums to that row of c, or to its bias. Only the last vector may reach past the columns."""
    builder = emitter.builder
    int64 = row.type
    c_row = builder.gep(c.values, [builder.mul(row, c.pitch)])
    places = [builder.gep(c_row, [int64(emitter.lanes * j)]) for j in range(len(sums))]
    whole_vectors = len(sums) - 1
    last_count = builder.sub(columns, int64(emitter.lanes * whole_vectors))
    counts = [None] * whole_vectors + [last_count]
    with builder.if_else(c.accumulates) as (if_accumulating, if_starting):
        with if_accumulating:
            for place, total, count in zip(places, sums, counts, strict=True):
                emitter.store(place, builder.fadd(emitter.load(place, count), total), count)
        with if_starting:
            bias = emitter.splat(builder.load(builder.gep(c.bias, [row])))
            for place, total, count in zip(places, sums, counts, strict=True):
                emitter.store(place, builder.fadd(bias, total), count)


# Twelve sums fit AVX2's sixteen registers. AVX-512 has room for twice as many, and then needs fewer loads.
_panel_of_1 = _make_panel(height=8, breadth=1)
_panel_of_2 = _make_panel(height=6, breadth=2)
_panel_of_3 = _make_panel(height=4, breadth=3)
_panel_of_4 = _make_panel(height=6, breadth=4)
