"""`model.kind = "cnn"`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.images import image_shape
from mpifed.models.networks.width import WidthSettings

if TYPE_CHECKING:
    from torch import nn


class Cnn(Architecture):
    """The convolutional network of FedAvg's paper, with 1,663,370 parameters for MNIST.

    Two padded 5 x 5 convolutions of 32 and 64 channels are each followed by a ReLU and 2 x 2 max pooling. Then come a
    dense layer of 512 units, and the outputs.

    McMahan et al., 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data".
    """

    Settings = WidthSettings
    settings: WidthSettings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from torch import nn

        from mpifed.models.networks.layers import ReshapingSequential, dense_layers

        shape = image_shape(spec.input_shape, "cnn", smallest_side=4)
        channels, *sides = shape
        layers: list[nn.Module] = []
        for width in map(self.settings.scaled, (32, 64)):
            layers += [nn.Conv2d(channels, width, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
            channels = width
            sides = [side // 2 for side in sides]
        layers.append(nn.Flatten())
        layers += dense_layers(channels * math.prod(sides), self.settings.scaled(512), spec.outputs)
        return ReshapingSequential(shape, *layers)
