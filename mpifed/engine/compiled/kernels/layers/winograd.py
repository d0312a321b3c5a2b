"""A padded 3 x 3 convolution with 16 products for each tile of 2 x 2 outputs, where the direct one has 36.

With d the 4 x 4 patch of x around a tile, and g a filter, the tile is A' [(G g G') * (B' d B)] A. The product * is
taken place by place, so the sum over the channels is one matrix product for each of the 16 places:

    U = G g G' is [16, out_channels, channels], V = B' d B is [16, channels, n], and M = U V is [16, out_channels, n],

where n counts the samples of a few consecutive tiles. The constants are 0, 1, -1 and 1/2, and round no worse than the
direct sum does.

Lavin and Gray, 2016, "Fast Algorithms for Convolutional Neural Networks".
"""

from typing import Any

from mpifed.engine.compiled.kernels.arrays import padded
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_backward, bias_of
from mpifed.engine.compiled.kernels.matmul import matmul
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, StridedMatrix
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined
from mpifed.engine.compiled.kernels.winograd_transforms import (
    Places,
    Tiles,
    filter_from_places,
    filter_to_places,
    patches_to_places,
    tiles_from_places,
    transposed_tiles_to_places,
)
from mpifed.engine.compiled.program import MOST_LANES, TILE_SAMPLES_AT_ONCE


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out = A' (U V) A + bias, a few tiles at a time."""
    u = _transformed_filters(layer, batch)
    for first in range(0, _tile_count(layer), _tiles_at_once(batch)):
        tiles = _tiles_from(layer, batch, first)
        n = padded(tiles.count * batch.size, u.values)
        v = _places(batch.scratch, layer.channels, n)
        m = _places(_end_of(v), layer.out_channels, n)
        patches_to_places(v, region(batch, layer.input), layer.channels, tiles)
        for place in range(16):
            u_here = StridedMatrix(_at_place(u, place), batch.arange, u.pitch, column_step=1)
            m_here = ResultMatrix(_at_place(m, place), n, accumulates=False, bias=batch.zeros)
            v_here = RowMatrix(_at_place(v, place), batch.arange, n)
            matmul(m_here, u_here, v_here, layer.out_channels, n, layer.channels)
        tiles_from_places(region(batch, layer.output), m, layer.out_channels, bias_of(layer, batch), tiles)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx, and submit dw. Both come from V = B' d B for the patches d of dout.

    dx is the convolution of dout with the filters turned by half a circle. That convolution is linear in U, and the
    loss changes by its inner product with x. So dU = V X, where X = A t A' for the tiles t of x, as [16, n, channels].
    """
    channels = layer.channels
    out_channels = layer.out_channels
    u = _transformed_filters(layer, batch) if layer.needs_input_gradient else _room_for_filters(layer, batch)
    du = Places(_end_of(u), u.pitch, u.spacing)
    padded_channels = padded(channels, u.values)
    for first in range(0, _tile_count(layer), _tiles_at_once(batch)):
        tiles = _tiles_from(layer, batch, first)
        samples = tiles.count * batch.size
        n = padded(samples, u.values)
        v = _places(batch.scratch, out_channels, n)
        patches_to_places(v, region(batch, layer.output_gradient), out_channels, tiles)

        if layer.needs_input_gradient:
            m = _places(_end_of(v), channels, n)
            for place in range(16):
                u_t = StridedMatrix(_at_place(u, _turned(place)), batch.arange, 1, column_step=u.pitch)
                m_here = ResultMatrix(_at_place(m, place), n, accumulates=False, bias=batch.zeros)
                matmul(m_here, u_t, RowMatrix(_at_place(v, place), batch.arange, n), channels, n, out_channels)
            tiles_from_places(region(batch, layer.input_gradient), m, channels, batch.zeros, tiles)

        if layer.trains_weight:
            x = _places(_end_of(v), samples, padded_channels)
            transposed_tiles_to_places(x, region(batch, layer.input), channels, tiles)
            for place in range(16):
                du_here = ResultMatrix(_at_place(du, _turned(place)), du.pitch, first > 0, batch.zeros)
                v_here = StridedMatrix(_at_place(v, place), batch.arange, n, column_step=1)
                x_here = RowMatrix(_at_place(x, place), batch.arange, padded_channels)
                matmul(du_here, v_here, x_here, out_channels, padded_channels, samples)

    if layer.trains_weight:
        dw = _end_of(du)
        for o in range(out_channels):
            filter_from_places(dw, du, o, channels, room=batch.scratch)
            submit_gradient(step, layer.weight + o * 9 * channels, dw, 9 * channels)
    plane = layer.rows * layer.columns * batch.size
    bias_backward(layer, batch, step, out_channels, plane, plane)


@inlined
def _transformed_filters(layer: Any, batch: BatchPass) -> Places:
    u = _room_for_filters(layer, batch)
    for o in range(layer.out_channels):
        filter_to_places(u, o, at(weights_of(layer, batch), o * 9 * layer.channels), layer.channels, batch.scratch)
    return u


@inlined
def _room_for_filters(layer: Any, batch: BatchPass) -> Places:
    return _places(batch.gradient_piece, layer.out_channels, _in_odd_lines(layer.channels))


@inlined
def _places(values: Pointer, rows: int, pitch: int) -> Places:
    """Return 16 matrices. A vector may spill past the last row of each."""
    return Places(values, pitch, _in_odd_lines(rows * pitch + MOST_LANES))


@inlined
def _in_odd_lines(size: int) -> int:
    """Round up to an odd number of cache lines. Rows that lie a power of two apart push each other out of the cache."""
    return ((size + MOST_LANES - 1) // MOST_LANES | 1) * MOST_LANES


@inlined
def _at_place(places: Places, place: int) -> Pointer:
    return at(places.values, place * places.spacing)


@inlined
def _end_of(places: Places) -> Pointer:
    return _at_place(places, 16)


@inlined
def _turned(place: int) -> int:
    """Return where U has the turned filter's value at that place. Turning swaps its outer rows, and outer columns."""
    swapped = (3, 1, 2, 0)
    return 4 * swapped[place // 4] + swapped[place % 4]


@inlined
def _tile_count(layer: Any) -> Any:
    return ((layer.rows + 1) // 2) * ((layer.columns + 1) // 2)


@inlined
def _tiles_at_once(batch: BatchPass) -> int:
    """Return how many tiles keep V and M in the second cache. The bits of dw depend on it."""
    return max(TILE_SAMPLES_AT_ONCE // batch.size, 1)


@inlined
def _tiles_from(layer: Any, batch: BatchPass, first: int) -> Tiles:
    count = min(_tiles_at_once(batch), _tile_count(layer) - first)
    return Tiles(first, count, layer.rows, layer.columns, batch.size, batch.zeros)
