"""The transforms of `layers.winograd`. Each applies one of these matrices to the rows, and then to the columns.

    B' = 1  0 -1  0      G =  1    0    0       A' = 1  1  1  0
         0  1  1  0          1/2  1/2  1/2           0  1 -1  1
         0 -1  1  0          1/2 -1/2  1/2
         0 -1  0  1           0    0    1

An image is [channels, rows, columns, batch], and its tiles are numbered row by row.
"""

from typing import NamedTuple

from mpifed.engine.compiled.kernels.arrays import fill, padded, transpose
from mpifed.engine.compiled.kernels.vectors import (
    Pointer,
    Vector,
    at,
    inlined,
    kernel,
    lanes,
    load_whole,
    splat,
    store,
    store_whole,
)

Two = tuple[Vector, Vector]
Three = tuple[Vector, Vector, Vector]
Four = tuple[Vector, Vector, Vector, Vector]


class Places(NamedTuple):
    """A matrix for each of the 16 places. Entry (i, j) of one is values[place * spacing + i * pitch + j]."""

    values: Pointer
    pitch: int
    spacing: int


class Tiles(NamedTuple):
    """Some consecutive tiles of an image."""

    first: int
    count: int  # type: ignore[assignment]
    rows: int
    """The image's rows, as `columns` are its columns."""
    columns: int
    size: int
    """The number of samples."""
    zeros: Pointer
    """What a patch sees of the padding."""


@kernel
def patches_to_places(v: Places, image: Pointer, channels: int, tiles: Tiles) -> None:
    """Set v[place, c, (tile, b)] = (B' d B)[place], where d is the patch around the tile."""
    size = tiles.size
    first_top, first_left = _corner(tiles, tiles.first)
    for c in range(channels):
        plane = at(image, c * tiles.rows * tiles.columns * size)
        top = first_top
        left = first_left
        for tile in range(tiles.count):
            out = at(v.values, c * v.pitch + tile * size)
            row0 = _four_pixels(plane, top - 1, left - 1, tiles)
            row1 = _four_pixels(plane, top, left - 1, tiles)
            row2 = _four_pixels(plane, top + 1, left - 1, tiles)
            row3 = _four_pixels(plane, top + 2, left - 1, tiles)
            # A last vector spills into what is written next, or into the row's padding.
            for start in range(0, size, lanes(image)):
                b = _stepping_back(start, size, image)
                d0 = _times_b(_load_four(row0, b))
                d2 = _times_b(_load_four(row2, b))
                _store_places(v, out, 0, b, _minus(d0, d2))
                d1 = _times_b(_load_four(row1, b))
                _store_places(v, out, 1, b, _plus(d1, d2))
                _store_places(v, out, 2, b, _minus(d2, d1))
                _store_places(v, out, 3, b, _minus(_times_b(_load_four(row3, b)), d1))
            top, left = _next_corner(tiles, top, left)


@kernel
def tiles_from_places(image: Pointer, m: Places, channels: int, bias: Pointer, tiles: Tiles) -> None:
    """Set each tile of channel c to A' m[:, c, (tile, b)] A + bias[c]."""
    size = tiles.size
    first_top, first_left = _corner(tiles, tiles.first)
    for c in range(channels):
        plane = at(image, c * tiles.rows * tiles.columns * size)
        shift = splat(image, bias[c])
        top = first_top
        left = first_left
        for tile in range(tiles.count):
            products = at(m.values, c * m.pitch + tile * size)
            upper = at(plane, (top * tiles.columns + left) * size)
            lower = at(upper, tiles.columns * size)
            has_right = left + 1 < tiles.columns
            has_lower = top + 1 < tiles.rows
            for start in range(0, size, lanes(image)):
                b = _stepping_back(start, size, image)
                m0 = _times_a(_load_places(m, products, 0, b))
                m1 = _times_a(_load_places(m, products, 1, b))
                m2 = _times_a(_load_places(m, products, 2, b))
                m3 = _times_a(_load_places(m, products, 3, b))
                upper_left, lower_left = _times_a((m0[0], m1[0], m2[0], m3[0]))
                upper_right, lower_right = _times_a((m0[1], m1[1], m2[1], m3[1]))
                store(upper, b, size, upper_left + shift)
                if has_right:
                    store(at(upper, size), b, size, upper_right + shift)
                if has_lower:
                    store(lower, b, size, lower_left + shift)
                if has_lower and has_right:
                    store(at(lower, size), b, size, lower_right + shift)
            top, left = _next_corner(tiles, top, left)


@kernel
def transposed_tiles_to_places(x: Places, image: Pointer, channels: int, tiles: Tiles) -> None:
    """Set x[place, (tile, b), c] = (A t A')[place], where t is the tile. Its corners are t's own pixels."""
    size = tiles.size
    plane = tiles.rows * tiles.columns * size
    top, left = _corner(tiles, tiles.first)
    for tile in range(tiles.count):
        out = at(x.values, tile * size * x.pitch)
        for i in range(2):
            for j in range(2):
                corner = at(out, (12 * i + 3 * j) * x.spacing)
                if top + i < tiles.rows and left + j < tiles.columns:
                    pixel = at(image, ((top + i) * tiles.columns + left + j) * size)
                    transpose(corner, x.pitch, pixel, plane, channels, size)
                else:
                    fill(corner, size * x.pitch, 0.0)
        for k in range(0, size * x.pitch, lanes(image)):
            upper = _times_a_transposed(load_whole(out, k), load_whole(out, 3 * x.spacing + k))
            lower = _times_a_transposed(load_whole(out, 12 * x.spacing + k), load_whole(out, 15 * x.spacing + k))
            _store_places(x, out, 0, k, upper)
            _store_places(x, out, 1, k, _plus(upper, lower))
            _store_places(x, out, 2, k, _minus(upper, lower))
            _store_places(x, out, 3, k, lower)
        top, left = _next_corner(tiles, top, left)


@kernel
def filter_to_places(u: Places, o: int, weights: Pointer, channels: int, room: Pointer) -> None:
    """Set u[place, o, c] = (G g G')[place], where g is weights[c], of 3 x 3 taps."""
    pitch = padded(channels, room)
    # Eight taps fill a vector or two, and the ninth would take another.
    transpose(room, pitch, weights, 9, channels, 8)
    for c in range(channels):
        room[8 * pitch + c] = weights[9 * c + 8]
    out = at(u.values, o * u.pitch)
    for c in range(0, channels, lanes(room)):
        g0 = _times_g(_load_three(room, pitch, c))
        g1 = _times_g(_load_three(at(room, 3 * pitch), pitch, c))
        g2 = _times_g(_load_three(at(room, 6 * pitch), pitch, c))
        outer = _plus(g0, g2)
        _store_places(u, out, 0, c, g0)
        _store_places(u, out, 1, c, _halves(_plus(outer, g1)))
        _store_places(u, out, 2, c, _halves(_minus(outer, g1)))
        _store_places(u, out, 3, c, g2)


@kernel
def filter_from_places(dw: Pointer, du: Places, o: int, channels: int, room: Pointer) -> None:
    """Set dw[c] = G' du[:, o, c] G, of 3 x 3 taps."""
    pitch = padded(channels, room)
    sums = at(du.values, o * du.pitch)
    for c in range(0, channels, lanes(room)):
        d0 = _times_g_transposed(_load_places(du, sums, 0, c))
        d1 = _times_g_transposed(_load_places(du, sums, 1, c))
        d2 = _times_g_transposed(_load_places(du, sums, 2, c))
        d3 = _times_g_transposed(_load_places(du, sums, 3, c))
        _store_three(room, 3 * pitch, c, _times_g_transposed((d0[0], d1[0], d2[0], d3[0])))
        _store_three(at(room, pitch), 3 * pitch, c, _times_g_transposed((d0[1], d1[1], d2[1], d3[1])))
        _store_three(at(room, 2 * pitch), 3 * pitch, c, _times_g_transposed((d0[2], d1[2], d2[2], d3[2])))
    transpose(dw, 9, room, pitch, 8, channels)
    for c in range(channels):
        dw[9 * c + 8] = room[8 * pitch + c]


# The matrices


@inlined
def _times_b(d: Four) -> Four:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]


@inlined
def _times_a(m: Four) -> Two:
    return m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]


@inlined
def _times_a_transposed(first: Vector, second: Vector) -> Four:
    return first, first + second, first - second, second


@inlined
def _times_g(g: Three) -> Four:
    outer = g[0] + g[2]
    return g[0], 0.5 * (outer + g[1]), 0.5 * (outer - g[1]), g[2]


@inlined
def _times_g_transposed(d: Four) -> Three:
    middle = 0.5 * (d[1] + d[2])
    return d[0] + middle, 0.5 * (d[1] - d[2]), middle + d[3]


# Rows of vectors


@inlined
def _plus(a: Four, b: Four) -> Four:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@inlined
def _minus(a: Four, b: Four) -> Four:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@inlined
def _halves(a: Four) -> Four:
    return 0.5 * a[0], 0.5 * a[1], 0.5 * a[2], 0.5 * a[3]


@inlined
def _load_four(pixels: tuple[Pointer, ...], i: int) -> Four:
    return load_whole(pixels[0], i), load_whole(pixels[1], i), load_whole(pixels[2], i), load_whole(pixels[3], i)


@inlined
def _load_three(start: Pointer, pitch: int, i: int) -> Three:
    return load_whole(start, i), load_whole(start, pitch + i), load_whole(start, 2 * pitch + i)


@inlined
def _store_three(start: Pointer, pitch: int, i: int, vectors: Three) -> None:
    store_whole(start, i, vectors[0])
    store_whole(start, pitch + i, vectors[1])
    store_whole(start, 2 * pitch + i, vectors[2])


@inlined
def _load_places(places: Places, start: Pointer, row: int, i: int) -> Four:
    """Return the vectors at start[i] in one row of four places."""
    spacing = places.spacing
    first = at(start, 4 * row * spacing)
    three = _load_three(first, spacing, i)
    return three[0], three[1], three[2], load_whole(first, 3 * spacing + i)


@inlined
def _store_places(places: Places, start: Pointer, row: int, i: int, vectors: Four) -> None:
    first = at(start, 4 * row * places.spacing)
    _store_three(first, places.spacing, i, (vectors[0], vectors[1], vectors[2]))
    store_whole(first, 3 * places.spacing + i, vectors[3])


# Finding the pixels


@inlined
def _corner(tiles: Tiles, tile: int) -> tuple[int, int]:
    """Return the row and the column of a tile's first pixel."""
    row, column = divmod(tile, (tiles.columns + 1) // 2)
    return 2 * row, 2 * column


@inlined
def _next_corner(tiles: Tiles, top: int, left: int) -> tuple[int, int]:
    return (top, left + 2) if left + 2 < tiles.columns else (top + 2, 0)


@inlined
def _four_pixels(plane: Pointer, row: int, left: int, tiles: Tiles) -> tuple[Pointer, ...]:
    """Return the pixels of a row from column `left` on. That is -1 or more, and the next column is in the image."""
    size = tiles.size
    first = at(plane, (row * tiles.columns + left) * size) if 0 <= row < tiles.rows else tiles.zeros
    return (
        first if left >= 0 else tiles.zeros,
        at(first, size),
        at(first, 2 * size) if left + 2 < tiles.columns else tiles.zeros,
        at(first, 3 * size) if left + 3 < tiles.columns else tiles.zeros,
    )


@inlined
def _stepping_back(start: int, size: int, like: Pointer) -> int:
    """Move a last vector back so that it ends with the samples. Some are then done twice, and none needs a mask."""
    return max(min(start, size - lanes(like)), 0)
