"""Reading the shape of a sample as that of an image."""

import math

from mpifed.errors import BadInput


def image_shape(sample_shape: tuple[int, ...], network: str, smallest_side: int) -> tuple[int, ...]:
    """Return (channels, height, width), or raise BadInput if the samples are no images for that network."""
    shape = sample_shape
    if len(shape) == 1:
        side = math.isqrt(shape[0])
        if side * side == shape[0]:  # LEAF stores FEMNIST's squares flat
            shape = (side, side)
    if len(shape) == 2:
        shape = (1, *shape)
    if len(shape) != 3 or min(shape[1:]) < smallest_side:
        raise BadInput(
            f"{network} needs images of at least {smallest_side} x {smallest_side}, channels first, but a sample has "
            f"shape {shape}. Choose another model.kind, or reshape the data."
        )
    return shape
