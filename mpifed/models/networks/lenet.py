"""`model.kind = "lenet"`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.images import image_shape

if TYPE_CHECKING:
    from torch import nn


class LeNet(Architecture):
    """LeNet-5, in its usual form with ReLU and max pooling.

    Two 5 x 5 convolutions of 6 and 16 channels, without padding, are each followed by a ReLU and 2 x 2 max pooling.
    Then come dense layers of 120 and 84 units, and the outputs.

    LeCun, Bottou, Bengio and Haffner, 1998, "Gradient-Based Learning Applied to Document Recognition".
    """

    def build(self, spec: NetworkSpec) -> nn.Module:
        from torch import nn

        from mpifed.models.networks.layers import ReshapingSequential, dense_layers

        shape = image_shape(spec.input_shape, "lenet", smallest_side=16)
        channels, *sides = shape
        layers: list[nn.Module] = []
        for width in (6, 16):
            layers += [nn.Conv2d(channels, width, 5), nn.ReLU(), nn.MaxPool2d(2)]
            channels = width
            sides = [(side - 4) // 2 for side in sides]
        layers.append(nn.Flatten())
        layers += dense_layers(channels * math.prod(sides), 120, 84, spec.outputs)
        return ReshapingSequential(shape, *layers)
