"""What one job holds of the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mpifed.capacity.cuts import Channels


@dataclass(frozen=True)
class Portion:
    """The channels of a job, and the places in the model's vectors that go with them."""

    width: float
    channels: Channels
    parameters: Tensor
    floats: Tensor
    """The places among the float buffers. The integer ones are never cut."""
    classes: Tensor | None = None
    """Under `capacity.mask_labels`, flags for the classes that the client has."""


def flags(places: Sequence[Tensor], size: int) -> Tensor:
    """Return a row of that size for each set of places, which is true at them."""
    rows = places[0].new_zeros(len(places), size, dtype=torch.bool)
    for row, own_places in zip(rows, places, strict=True):
        row[own_places] = True
    return rows
