"""Which dimensions of a model's tensors belong together, and which values go with some of their channels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpifed.models.layout import Slot
from mpifed.ragged import Array
from mpifed.rounding import round_up


class Stretch(NamedTuple):
    """All channels of one axis, one after another."""

    axis: int
    repeat: int = 1
    """How many places each channel takes. After a flatten, it is the pixels of a channel."""


Span = tuple[Stretch, ...]
"""What one dimension of a tensor consists of. A concatenation has several stretches."""
Channels = Sequence[Array]
"""The channels that are held of each axis, in rising order."""


@dataclass(frozen=True)
class Cuts:
    """An axis is a set of channels that several tensors share, such as a layer's outputs and the next one's inputs."""

    sizes: tuple[int, ...]
    """The channels of each axis."""
    hidden: int
    """So many axes, the first ones, are narrowed. The others stay whole."""
    spans: Mapping[str, Mapping[int, Span]]
    """For a tensor's name, the span of each dimension that lies along axes."""
    class_axis: int | None = None
    """The axis that the outputs are, if they are just one."""

    def counts(self, width: float) -> list[int]:
        """Return how many channels each axis has at that width."""
        narrowed = np.maximum(round_up(width * np.array(self.sizes[: self.hidden])), 1)
        return [*map(int, narrowed), *self.sizes[self.hidden :]]

    def length(self, span: Span, width: float) -> int:
        counts = self.counts(width)
        return sum(counts[axis] * repeat for axis, repeat in span)

    def shape(self, name: str, whole: Sequence[int], width: float) -> tuple[int, ...]:
        """Return a tensor's shape at that width."""
        spans = self.spans.get(name, {})
        return tuple(self.length(spans[dim], width) if dim in spans else size for dim, size in enumerate(whole))

    def places(self, span: Span, channels: Channels) -> Array:
        """Return the places along a dimension that go with those channels."""
        pieces = []
        start = 0
        for axis, repeat in span:
            pieces.append(start + (channels[axis][:, None] * repeat + np.arange(repeat)).ravel())
            start += self.sizes[axis] * repeat
        return np.concatenate(pieces)

    def indices(self, slots: Sequence[Slot], channels: Channels) -> Array:
        """Return the places in a flat vector that go with those channels. In this order they are the cut vector."""
        pieces = [np.zeros(0, np.int64)]
        for slot in slots:
            spans = self.spans.get(slot.name, {})
            within = np.zeros(1, np.int64)
            for dim, size in enumerate(slot.shape):
                places = self.places(spans[dim], channels) if dim in spans else np.arange(size)
                within = (within[:, None] * size + places).ravel()
            pieces.append(slot.offset + within)
        return np.concatenate(pieces)

    def values_cut(self, name: str, whole: Sequence[int], width: float) -> int:
        """Return how many of a tensor's values that width leaves out."""
        return math.prod(whole) - math.prod(self.shape(name, whole, width))
