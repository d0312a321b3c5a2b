"""Dot products of long rows. They fill every lane where `multiply` would have too few columns to.

Their vectors have 512 bits on any CPU, which keeps the order of the sums. LLVM splits them to fit the registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from mpifed.engine.compiled.cpu import vector_bits
from mpifed.engine.compiled.kernels.product import ResultMatrix, RowMatrix, at_most, emit_row_start
from mpifed.engine.compiled.kernels.vectors import Emitter, VectorType, intrinsic, kernel

_HEIGHT, _BREADTH = (6, 4) if vector_bits() == 512 else (3, 2)


@kernel
def dots(result: ResultMatrix, left: RowMatrix, right: RowMatrix, rows: int, columns: int, depth: int) -> None:
    """Entry (i, j) is row i of `left` times row j of `right`."""
    for top in range(0, rows, _HEIGHT):
        for first in range(0, columns, _BREADTH):
            _tile(result, left, right, top, rows, first, columns, depth)


@intrinsic
def _tile(typing: Any, c: Any, a: Any, b: Any, top: Any, rows: Any, first: Any, columns: Any, depth: Any) -> Any:
    kind = VectorType(c[0].dtype, 512 // c[0].dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        c, a, b = (
            form(*cgutils.unpack_tuple(builder, value))
            for form, value in zip((ResultMatrix, RowMatrix, RowMatrix), values[:3], strict=True)
        )
        top, rows, first, columns, depth = values[3:]
        emitter, number = Emitter(context, builder, kind), top.type
        tile_rows = [at_most(builder, builder.add(top, number(i)), rows) for i in range(_HEIGHT)]
        tile_columns = [at_most(builder, builder.add(first, number(j)), columns) for j in range(_BREADTH)]
        lefts = [emit_row_start(builder, a, row) for row in tile_rows]
        rights = [emit_row_start(builder, b, column) for column in tile_columns]
        totals = emitter.totals(_emit_sums(emitter, lefts, rights, depth))

        # All are read before any is written, since a tile at the edge repeats entries.
        entries = [(row, column) for row in tile_rows for column in tile_columns]
        places = [builder.gep(c.values, [builder.add(builder.mul(row, c.pitch), column)]) for row, column in entries]
        before = [
            builder.load(builder.select(c.adds, place, builder.gep(c.bias, [row])))
            for place, (row, _) in zip(places, entries, strict=True)
        ]
        for place, start, total in zip(places, before, totals, strict=True):
            builder.store(builder.fadd(start, total), place)

    return types.void(c, a, b, *[types.int64] * 5), emit


def _emit_sums(emitter: Emitter, lefts: list[Any], rights: list[Any], depth: Any) -> list[Any]:
    builder, side = emitter.builder, depth.type(emitter.kind.lanes)
    sums = [[cgutils.alloca_once_value(builder, emitter.zeros) for _ in rights] for _ in lefts]

    def add_terms(place: Any, count: Any) -> None:
        vectors = [emitter.load(builder.gep(right, [place]), count) for right in rights]
        for left, row_sums in zip(lefts, sums, strict=True):
            factor = emitter.load(builder.gep(left, [place]), count)
            for vector, running in zip(vectors, row_sums, strict=True):
                builder.store(emitter.call("fma", factor, vector, builder.load(running)), running)

    rest = builder.urem(depth, side)
    with cgutils.for_range_slice(builder, depth.type(0), whole := builder.sub(depth, rest), side) as (place, _):
        add_terms(place, None)
    with builder.if_then(cgutils.is_not_null(builder, rest)):
        add_terms(whole, rest)
    return [builder.load(running) for row_sums in sums for running in row_sums]
