"""Modules that the vmapped engine must share between clients, and modules that it must leave to the single one."""

import random

import torch
from helpers import own
from torch import nn


def built(name):
    return {"model": {"kind": "python", "factory": f"{__file__}:{name}"}}


ATTENTION = built("Attending") | {"data": {"factory": own("tokens")}}
RESNET = {
    "model": {"kind": "resnet", "norm": "batch", "width": 0.125},
    "data": {"args": {"shape": [1, 8, 8], "sizes": [7, 6, 7]}},
    "work": {"epochs": 1},
    "local": {"lr": 0.001},
    "rounds": 1,
}


class Attending(nn.Module):
    """With `dropout`, it drops attention's weights too."""

    def __init__(self, input_shape, outputs, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(11, 4, padding_idx=3)
        self.layer = nn.TransformerEncoderLayer(4, 2, 6, dropout, batch_first=True)
        self.head = nn.Linear(4, outputs)

    def forward(self, tokens):
        return self.head(self.layer(self.embedding(tokens)).mean(1))


def dropping_twice(input_shape, outputs):
    layers = [nn.Linear(5, 6), nn.Dropout(0.3), nn.BatchNorm1d(6), nn.Unflatten(1, (3, 2)), nn.Dropout1d(0.4)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(6, outputs))


class _Linear(nn.Linear):
    def __init__(self, input_shape, outputs):
        super().__init__(input_shape[0], outputs)


class Branching(_Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class BranchingOnPairs(_Linear):
    """The check at the start never gives it two samples."""

    def forward(self, x):
        return super().forward(-x if len(x) == 2 and x.sum() > 0 else x)


class DrawingFromPython(_Linear):
    def forward(self, x):
        return super().forward(x * (1 + 1e-9 * random.random() if self.training else 1))


class DrawingNoise(_Linear):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x) if self.training else x)


class Clamping(_Linear):
    def forward(self, x):
        with torch.no_grad():
            self.weight.mul_(0.999)
        return super().forward(x)


class Hooked(_Linear):
    def __init__(self, input_shape, outputs):
        super().__init__(input_shape, outputs)
        self.weight.register_hook(lambda gradient: 1.001 * gradient)


class HookingItsOutputs(_Linear):
    def forward(self, x):
        outputs = super().forward(x)
        if outputs.requires_grad:
            outputs.register_hook(lambda gradient: 1.001 * gradient)
        return outputs


class HoldingItsWeight(_Linear):
    """Under `vmap`, the list still has the module's own weight, which gets no gradient. Nothing raises."""

    def __init__(self, input_shape, outputs):
        super().__init__(input_shape, outputs)
        self.held = [self.weight]

    def forward(self, x):
        return nn.functional.linear(x, self.held[0], self.bias)
