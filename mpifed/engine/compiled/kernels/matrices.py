"""Views of memory as the matrices of a product.

A factor finds its rows through a table of offsets, so that a convolution needs no copy of its patches. For evenly
spaced rows, the table is 0, 1, 2 and so on, and `row_scale` is the pitch.
"""

from typing import Any, NamedTuple

from mpifed.engine.compiled.kernels.vectors import Pointer


class StridedMatrix(NamedTuple):
    """Entry (i, k) is values[rows[i] * row_scale + k * column_step]."""

    values: Pointer
    rows: Pointer
    row_scale: int
    column_step: int


class RowMatrix(NamedTuple):
    """Entry (k, j) is values[rows[k] * row_scale + j]. Up to a vector past a row's end is read, and ignored."""

    values: Pointer
    rows: Pointer
    row_scale: int


class ResultMatrix(NamedTuple):
    """Entry (i, j) is values[i * pitch + j]. A product is added to it if `accumulates`, and otherwise to bias[i]."""

    values: Pointer
    pitch: int
    accumulates: bool
    bias: Pointer


def emit_row_start(builder: Any, matrix: Any, row: Any) -> Any:
    """Return a pointer to the first entry of a factor's row."""
    offset = builder.load(builder.gep(matrix.rows, [row]))
    return builder.gep(matrix.values, [builder.mul(offset, matrix.row_scale)])


def emit_clamped(builder: Any, index: Any, count: Any) -> Any:
    """Return min(index, count - 1). A tile that reaches past a matrix's last row repeats that row."""
    is_inside = builder.icmp_signed("<", index, count)
    return builder.select(is_inside, index, builder.sub(count, index.type(1)))
