"""Dot products of long rows. They fill every lane where `matmul` would have too few columns to.

Their vectors have 512 bits on any CPU, which keeps the order of the sums. LLVM splits them to fit the registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from mpifed.engine.compiled.kernels.emitter import VECTOR_BITS, Emitter, VectorType
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, emit_clamped, emit_row_start
from mpifed.engine.compiled.kernels.vectors import intrinsic, kernel

_TILE_ROWS = 6 if VECTOR_BITS == 512 else 3
_TILE_COLUMNS = 4 if VECTOR_BITS == 512 else 2


@kernel
def dots(result: ResultMatrix, left: RowMatrix, right: RowMatrix, rows: int, columns: int, depth: int) -> None:
    """Add sum_k left[i, k] right[j, k] to result[i, j], or to its bias.

    `result` is [rows, columns], `left` is [rows, depth] and `right` is [columns, depth].
    """
    for i in range(0, rows, _TILE_ROWS):
        for j in range(0, columns, _TILE_COLUMNS):
            _tile(result, left, right, i, rows, j, columns, depth)


@intrinsic
def _tile(typing: Any, c: Any, a: Any, b: Any, top: Any, rows: Any, left: Any, columns: Any, depth: Any) -> Any:
    """Compute the tile whose first entry is c[top, left]."""
    dtype = c[0].dtype
    vector_type = VectorType(dtype, 512 // dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        c = ResultMatrix(*cgutils.unpack_tuple(builder, values[0]))
        a = RowMatrix(*cgutils.unpack_tuple(builder, values[1]))
        b = RowMatrix(*cgutils.unpack_tuple(builder, values[2]))
        top, rows, left, columns, depth = values[3:]
        emitter = Emitter(context, builder, vector_type)
        int64 = top.type
        tile_rows = [emit_clamped(builder, builder.add(top, int64(i)), rows) for i in range(_TILE_ROWS)]
        tile_columns = [emit_clamped(builder, builder.add(left, int64(j)), columns) for j in range(_TILE_COLUMNS)]
        a_rows = [emit_row_start(builder, a, i) for i in tile_rows]
        b_rows = [emit_row_start(builder, b, j) for j in tile_columns]
        totals = emitter.totals(_emit_partial_sums(emitter, a_rows, b_rows, depth))
        _emit_results(builder, c, [(i, j) for i in tile_rows for j in tile_columns], totals)

    return types.void(c, a, b, *[types.int64] * 5), emit


def _emit_partial_sums(emitter: Emitter, a_rows: list[Any], b_rows: list[Any], depth: Any) -> list[Any]:
    """Return a vector for each pair of a row of a and a row of b, whose lanes add up to their dot product."""
    builder = emitter.builder
    int64 = depth.type
    sums = [[emitter.new_sum() for _ in b_rows] for _ in a_rows]

    def add_terms(k: Any, count: Any) -> None:
        b_vectors = [emitter.load(builder.gep(b_row, [k]), count) for b_row in b_rows]
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            a_vector = emitter.load(builder.gep(a_row, [k]), count)
            for b_vector, running_sum in zip(b_vectors, row_sums, strict=True):
                emitter.add_product(running_sum, a_vector, b_vector)

    width = int64(emitter.lanes)
    remainder = builder.urem(depth, width)
    in_whole_vectors = builder.sub(depth, remainder)
    with emitter.rolled_loop(int64(0), in_whole_vectors, emitter.lanes) as k:
        add_terms(k, None)
    with builder.if_then(cgutils.is_not_null(builder, remainder)):
        add_terms(in_whole_vectors, remainder)
    return [builder.load(running_sum) for row_sums in sums for running_sum in row_sums]


def _emit_results(builder: Any, c: Any, entries: list[tuple[Any, Any]], totals: list[Any]) -> None:
    """Add each total to its entry (i, j) of c, or to the bias.

    All entries are read before any is written, since a tile at the edge repeats some.
    """
    places = [builder.gep(c.values, [builder.add(builder.mul(i, c.pitch), j)]) for i, j in entries]
    starts = []
    for place, (i, _) in zip(places, entries, strict=True):
        starts.append(builder.load(builder.select(c.accumulates, place, builder.gep(c.bias, [i]))))
    for place, start, total in zip(places, starts, totals, strict=True):
        builder.store(builder.fadd(start, total), place)
