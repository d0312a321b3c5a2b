"""A padded 3 x 3 convolution with 16 products for each tile of 2 x 2 outputs, where the direct one has 36.

With d the 4 x 4 patch of x around a tile, and g a filter, the tile is A' [(G g G') * (B' d B)] A. The product * is
taken place by place, so the sum over the channels is one matrix product for each of the 16 places:

    U = G g G' is [16, out_channels, channels], V = B' d B is [16, channels, n], and M = U V is [16, out_channels, n],

where n counts the samples of some tiles. The constants are 0, 1, -1 and 1/2, and round no worse than a direct sum does.

The larger of U and V never leaves the cache, since it is made in pieces. So a layer either keeps all of U and takes a
few tiles at a time, or keeps all of V and takes its filters in blocks of `channels_at_once` by `channels_at_once`.

Lavin and Gray, 2016, "Fast Algorithms for Convolutional Neural Networks".
"""

from typing import Any, NamedTuple

from mpifed.engine.compiled.kernels.arrays import padded
from mpifed.engine.compiled.kernels.batch_pass import BatchPass, region, weights_of
from mpifed.engine.compiled.kernels.bias import bias_backward, bias_of
from mpifed.engine.compiled.kernels.matmul import matmul
from mpifed.engine.compiled.kernels.matrices import ResultMatrix, RowMatrix, StridedMatrix
from mpifed.engine.compiled.kernels.solver import SolverStep, submit_gradient
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, prefetch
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


class Filters(NamedTuple):
    """A block of a layer's filters: some output channels, from `o` on, and some input channels, from `c` on."""

    o: int
    out_channels: int
    c: int
    channels: int


def forward(layer: Any, batch: BatchPass) -> None:
    """Set out = A' (U V) A + bias."""
    u = _room_for_filters(layer, batch)
    for first in range(0, _tile_count(layer), _tiles_at_once(layer, batch)):
        tiles = _tiles_from(layer, batch, first)
        n = padded(tiles.count * batch.size, u.values)
        v = _places(batch.scratch, layer.channels, n)
        m = _places(_end_of(v), layer.out_channels, n)
        patches_to_places(v, region(batch, layer.input), layer.channels, tiles)
        for number in range(_block_count(layer)):
            block = _block_of_filters(layer, number)
            if first == 0:
                _transform(u, layer, batch, block)
            for place in range(16):
                u_here = StridedMatrix(_row(u, place, 0), batch.arange, u.pitch, column_step=1)
                v_here = RowMatrix(_row(v, place, block.c), batch.arange, n)
                m_here = ResultMatrix(_row(m, place, block.o), n, accumulates=block.c > 0, bias=batch.zeros)
                matmul(m_here, u_here, v_here, block.out_channels, n, block.channels)
        tiles_from_places(region(batch, layer.output), m, layer.out_channels, bias_of(layer, batch), tiles)


def backward(layer: Any, batch: BatchPass, step: SolverStep) -> None:
    """Set dx, and submit dw. Both come from V = B' d B for the patches d of dout."""
    for first in range(0, _tile_count(layer), _tiles_at_once(layer, batch)):
        tiles = _tiles_from(layer, batch, first)
        v = _places(batch.scratch, layer.out_channels, padded(tiles.count * batch.size, batch.scratch))
        patches_to_places(v, region(batch, layer.output_gradient), layer.out_channels, tiles)
        if layer.needs_input_gradient:
            _input_gradient(layer, batch, v, tiles)
        if layer.trains_weight:
            _weight_gradient(layer, batch, step, v, tiles)
    plane = layer.rows * layer.columns * batch.size
    bias_backward(layer, batch, step, layer.out_channels, plane, plane)


@inlined
def _input_gradient(layer: Any, batch: BatchPass, v: Places, tiles: Tiles) -> None:
    """Set those tiles of dx, which is the convolution of dout with the filters turned by half a circle."""
    n = v.pitch
    u = _room_for_filters(layer, batch)
    m = _places(_end_of(v), layer.channels, n)
    for number in range(_block_count(layer)):
        block = _block_of_filters(layer, number)
        if tiles.first == 0:
            _transform(u, layer, batch, block)
        for place in range(16):
            u_t = StridedMatrix(_row(u, _turned(place), 0), batch.arange, 1, column_step=u.pitch)
            v_here = RowMatrix(_row(v, place, block.o), batch.arange, n)
            m_here = ResultMatrix(_row(m, place, block.c), n, accumulates=block.o > 0, bias=batch.zeros)
            matmul(m_here, u_t, v_here, block.channels, n, block.out_channels)
    tiles_from_places(region(batch, layer.input_gradient), m, layer.channels, batch.zeros, tiles)


@inlined
def _weight_gradient(layer: Any, batch: BatchPass, step: SolverStep, v: Places, tiles: Tiles) -> None:
    """Add those tiles' part to dU, and submit dw after the last of them.

    dx is linear in U, and the loss changes by its inner product with x. So dU = V X, where X = A t A' for the tiles t
    of x, as [16, n, channels].
    """
    samples = tiles.count * batch.size
    u = _room_for_filters(layer, batch)
    du = Places(_end_of(u), u.pitch, u.spacing)
    x = _places(_end_of(v), samples, padded(layer.channels, u.values))
    transposed_tiles_to_places(x, region(batch, layer.input), layer.channels, tiles)
    for number in range(_block_count(layer)):
        block = _block_of_filters(layer, number)
        for place in range(16):
            v_here = StridedMatrix(_row(v, place, block.o), batch.arange, v.pitch, column_step=1)
            x_here = RowMatrix(at(_row(x, place, 0), block.c), batch.arange, x.pitch)
            du_here = ResultMatrix(_row(du, _turned(place), 0), du.pitch, tiles.first > 0, batch.zeros)
            matmul(du_here, v_here, x_here, block.out_channels, padded(block.channels, u.values), samples)
        if tiles.first + tiles.count == _tile_count(layer):
            dw = _room_for_taps(layer, batch)
            for row in range(block.out_channels):
                filter_from_places(dw, du, row, block.channels, room=at(dw, 9 * u.pitch))
                submit_gradient(step, layer.weight + _first_tap(layer, block, row), dw, 9 * block.channels)


@inlined
def _transform(u: Places, layer: Any, batch: BatchPass, block: Filters) -> None:
    for row in range(block.out_channels):
        taps = at(weights_of(layer, batch), _first_tap(layer, block, row))
        # The CPU does not foresee a jump to the next row.
        for i in range(0, 9 * block.channels, MOST_LANES):
            prefetch(at(taps, 2 * 9 * layer.channels + i))
        filter_to_places(u, row, taps, block.channels, _room_for_taps(layer, batch))


@inlined
def _first_tap(layer: Any, block: Filters, row: int) -> Any:
    """Return where a row of the block starts among the layer's weights."""
    return 9 * ((block.o + row) * layer.channels + block.c)


@inlined
def _block_count(layer: Any) -> Any:
    return _blocks_in(layer.out_channels, layer) * _blocks_in(layer.channels, layer)


@inlined
def _blocks_in(channels: int, layer: Any) -> Any:
    return (channels + layer.channels_at_once - 1) // layer.channels_at_once


@inlined
def _block_of_filters(layer: Any, number: int) -> Filters:
    side = layer.channels_at_once
    row, column = divmod(number, _blocks_in(layer.channels, layer))
    o = row * side
    c = column * side
    return Filters(o, min(side, layer.out_channels - o), c, min(side, layer.channels - c))


@inlined
def _room_for_filters(layer: Any, batch: BatchPass) -> Places:
    """Return U for one block. dU follows it in the gradient's piece, and then comes room for the taps."""
    block = _block_of_filters(layer, 0)
    u: Places = _places(batch.gradient_piece, block.out_channels, _in_odd_lines(block.channels))
    return u


@inlined
def _room_for_taps(layer: Any, batch: BatchPass) -> Pointer:
    return at(batch.gradient_piece, 2 * 16 * _room_for_filters(layer, batch).spacing)


@inlined
def _places(values: Pointer, rows: int, pitch: int) -> Places:
    """Return 16 matrices. A vector may spill past the last row of each."""
    return Places(values, pitch, _in_odd_lines(rows * pitch + MOST_LANES))


@inlined
def _in_odd_lines(size: int) -> int:
    """Round up to an odd number of cache lines. Rows that lie a power of two apart push each other out of the cache."""
    return ((size + MOST_LANES - 1) // MOST_LANES | 1) * MOST_LANES


@inlined
def _row(places: Places, place: int, row: int) -> Pointer:
    return at(places.values, place * places.spacing + row * places.pitch)


@inlined
def _end_of(places: Places) -> Pointer:
    return _row(places, 16, 0)


@inlined
def _turned(place: int) -> int:
    """Return where U has the turned filter's value at that place. Turning swaps its outer rows, and outer columns."""
    swapped = (3, 1, 2, 0)
    return 4 * swapped[place // 4] + swapped[place % 4]


@inlined
def _tile_count(layer: Any) -> Any:
    return ((layer.rows + 1) // 2) * ((layer.columns + 1) // 2)


@inlined
def _tiles_at_once(layer: Any, batch: BatchPass) -> Any:
    """Return how many tiles V and M have. The bits of dw depend on it."""
    if _block_count(layer) > 1:
        return _tile_count(layer)
    return max(TILE_SAMPLES_AT_ONCE // batch.size, 1)


@inlined
def _tiles_from(layer: Any, batch: BatchPass, first: int) -> Tiles:
    count = min(_tiles_at_once(layer, batch), _tile_count(layer) - first)
    return Tiles(first, count, layer.rows, layer.columns, batch.size, batch.zeros)
