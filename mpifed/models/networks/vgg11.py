"""`model.kind = "vgg11"`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.images import image_shape
from mpifed.models.networks.width import WidthSettings

if TYPE_CHECKING:
    from torch import nn


_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
"""The widths of each stage's convolutions."""


class Vgg11(Architecture):
    """VGG-11 as FedNova's paper uses it: without BatchNorm, and with 9,750,922 parameters for CIFAR-10.

    Five stages of padded 3 x 3 convolutions with ReLUs each end in 2 x 2 max pooling. Then come two dense layers of
    512 units, each after a dropout of one half, and the outputs.

    Simonyan and Zisserman, 2015, "Very Deep Convolutional Networks for Large-Scale Image Recognition".
    Wang et al., 2020, "Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization".
    """

    Settings = WidthSettings
    settings: WidthSettings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from torch import nn

        from mpifed.models.networks.layers import ReshapingSequential

        shape = image_shape(spec.input_shape, "vgg11", smallest_side=17)
        channels, *sides = shape
        layers: list[nn.Module] = []
        for stage in _STAGES:
            for width in map(self.settings.scaled, stage):
                convolution = nn.Conv2d(channels, width, 3, padding=1)
                # He's initialization, by the fan-out.
                nn.init.normal_(convolution.weight, std=math.sqrt(2 / (9 * width)))
                nn.init.zeros_(convolution.get_parameter("bias"))
                layers += [convolution, nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool2d(2, ceil_mode=True))  # rounding up lets 28 x 28 images through
            sides = [math.ceil(side / 2) for side in sides]
        layers.append(nn.Flatten())
        units = self.settings.scaled(512)
        layers += [nn.Dropout(0.5), nn.Linear(channels * math.prod(sides), units), nn.ReLU()]
        layers += [nn.Dropout(0.5), nn.Linear(units, units), nn.ReLU()]
        layers.append(nn.Linear(units, spec.outputs))
        return ReshapingSequential(shape, *layers)
