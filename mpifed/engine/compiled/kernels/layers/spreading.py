"""The layer before a convolution that has padding or a stride across.

It pads the image with zeros, and sorts each row's columns by their remainder over the stride: with a stride of 2, the
even columns come first and then the odd ones. So every tap of the kernel still meets one contiguous run.
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import copy, fill
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region
from mpifed.engine.compiled.kernels.solver import SolverStep
from mpifed.engine.compiled.kernels.vectors import at, inlined


def forward(layer: Any, batch: BatchPass) -> None:
    _spread(layer, batch, False)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    _spread(layer, batch, True)


@inlined
def _spread(layer: Any, batch: BatchPass, is_backward: bool) -> None:
    """Copy x[c, row, column] to out[c, row + padding, sorted column], or copy the gradient the other way."""
    if is_backward:
        image = region(batch, layer.input_gradient)
        spread_image = region(batch, layer.output_gradient)
    else:
        image = region(batch, layer.input)
        spread_image = region(batch, layer.output)
        fill(spread_image, layer.output_size * batch.size, 0.0)
    stride = layer.column_stride
    columns_at_once = layer.columns if stride == 1 else 1
    for column in range(0, layer.columns, columns_at_once):
        quotient, remainder = divmod(column + layer.column_padding, stride)
        out_column = remainder * (layer.out_columns // stride) + quotient
        for c in range(layer.channels):
            for row in range(layer.rows):
                out_row = row + layer.row_padding
                pixel = (c * layer.rows + row) * layer.columns + column
                out_pixel = (c * layer.out_rows + out_row) * layer.out_columns + out_column
                plain = at(image, pixel * batch.size)
                moved = at(spread_image, out_pixel * batch.size)
                if is_backward:
                    copy(plain, moved, columns_at_once * batch.size)
                else:
                    copy(moved, plain, columns_at_once * batch.size)
