"""VGG-11 with narrow convolutions and the paper's head of 512 units, which `model.width` would narrow too."""

import math

from torch import nn

STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
HEAD_UNITS = 512


def network(input_shape, outputs, width):
    channels = input_shape[0]
    layers = []
    for stage in STAGES:
        for whole in stage:
            convolution = nn.Conv2d(channels, math.ceil(width * whole), 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
            nn.init.zeros_(convolution.bias)
            layers += [convolution, nn.ReLU()]
            channels = convolution.out_channels
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    layers += [nn.Dropout(0.5), nn.Linear(channels, HEAD_UNITS), nn.ReLU()]
    layers += [nn.Dropout(0.5), nn.Linear(HEAD_UNITS, HEAD_UNITS), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(HEAD_UNITS, outputs))
