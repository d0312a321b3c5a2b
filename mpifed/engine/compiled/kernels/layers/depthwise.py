"""A convolution in which each channel has one filter of its own. x and out are as in `convolution`."""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import dot, fill
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_backward, bias_of
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import at, fma, inlined, lanes, load, splat, store


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out[c, row, n] = bias[c] + sum_tap w[c, tap] patches[c, tap, n]."""
    taps = layer.kernel_rows * layer.kernel_columns
    run = layer.out_columns * batch.size
    offsets = at(batch.tables, layer.table)
    for c in range(layer.groups):
        w = at(weights_of(layer, batch), c * taps)
        bias = bias_of(layer, batch)[c]
        for row in range(layer.out_rows):
            x = at(region(batch, layer.input), _corner(layer, batch, c, row))
            out = at(region(batch, layer.output), (c * layer.out_rows + row) * run)
            for n in range(0, run, lanes(x)):
                total = splat(x, bias)
                for tap in range(taps):
                    total = fma(w[tap], load(at(x, offsets[tap] * batch.size), n, run), total)
                store(out, n, run, total)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Add w[c, tap] dout[c, row, n] to dpatches[c, tap, n], and submit dw[c, tap] = sum dout patches."""
    taps = layer.kernel_rows * layer.kernel_columns
    run = layer.out_columns * batch.size
    plane = layer.rows * layer.columns * batch.size
    offsets = at(batch.tables, layer.table)
    fill(batch.gradient_piece, layer.weight_size, 0.0)
    for c in range(layer.groups):
        w = at(weights_of(layer, batch), c * taps)
        dw = at(batch.gradient_piece, c * taps)
        if layer.needs_input_gradient:
            fill(at(region(batch, layer.input_gradient), c * plane), plane, 0.0)
        for row in range(layer.out_rows):
            dout = at(region(batch, layer.output_gradient), (c * layer.out_rows + row) * run)
            for tap in range(taps):
                start = _corner(layer, batch, c, row) + offsets[tap] * batch.size
                if layer.trains_weight:
                    dw[tap] += dot(dout, at(region(batch, layer.input), start), run)
                if layer.needs_input_gradient:
                    dx = at(region(batch, layer.input_gradient), start)
                    weight = w[tap]
                    for n in range(0, run, lanes(dx)):
                        store(dx, n, run, fma(weight, load(dout, n, run), load(dx, n, run)))
    if layer.trains_weight:
        submit_gradient(step, layer.weight, batch.gradient_piece, layer.weight_size)
    bias_backward(layer, batch, step, layer.groups, layer.out_rows * run, layer.out_rows * run)


@inlined
def _corner(layer: Any, batch: BatchPass, channel: int, row: int) -> Any:
    """Return where the first patch of an output's row starts in x."""
    return (channel * layer.rows + row * layer.row_stride) * layer.columns * batch.size
