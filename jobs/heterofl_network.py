"""The convolutional network of HeteroFL's paper. At width 1/8 it has 25,274 parameters for MNIST."""

import math

from torch import nn


def network(input_shape, outputs, width=1.0):
    """Four padded 3 x 3 convolutions, each with BatchNorm and a ReLU, then a mean over the image and a linear layer."""
    layers = []
    inputs = input_shape[0]
    for channels in (math.ceil(width * channels) for channels in (64, 128, 256, 512)):
        layers += [nn.Conv2d(inputs, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.ReLU(), nn.MaxPool2d(2)]
        inputs = channels
    return nn.Sequential(*layers[:-1], nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, outputs))
