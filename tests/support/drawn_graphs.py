"""Networks with forks, joins, norms and shared or frozen layers, drawn at random. A new kind of layer goes in here."""

import random
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

TOKENS = 11


class Graph(NamedTuple):
    module: nn.Module
    input_shape: tuple[int, ...]
    takes_tokens: bool


class Applying(nn.Module):
    """Any function of the input and of some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class FrozenBatchNorm(nn.BatchNorm2d):
    def train(self, mode=True):
        return super().train(False)


class StaticBatchNorm(nn.BatchNorm2d):
    """It trains on the batch's statistics, and keeps the running ones as they are."""

    def forward(self, x):
        statistics = (None, None) if self.training else (self.running_mean, self.running_var)
        return functional.batch_norm(x, *statistics, self.weight, self.bias, self.training)


def add_in_place(x, body):
    out = body(x)
    out += x
    return out


def draw_graph(seed, is_smooth=False):
    """With `is_smooth` it has no kinks, at which two roundings may give very different gradients."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    drawing = _Drawing(chance, is_smooth)
    graph = drawing.of_tokens() if seed % 5 == 0 else drawing.of_images()
    for parameter in list(graph.module.parameters())[:-1]:
        parameter.requires_grad = chance.random() > 0.15
        parameter.data += 0.05 * torch.randn_like(parameter)
    for name, buffer in graph.module.named_buffers():
        if "running" in name:
            buffer += torch.rand_like(buffer)
    return graph


class _Drawing:
    def __init__(self, chance, is_smooth):
        self.pick = lambda *choices: chance.choice(choices)
        self.is_smooth = is_smooth

    def of_images(self):
        shape = (self.pick(1, 3, 6), self.pick(4, 7, 9), self.pick(5, 6, 8))
        layers = [nn.Identity()]

        def output_shape():
            return nn.Sequential(*layers).eval()(torch.zeros(1, *shape)).shape[1:]

        for _ in range(self.pick(1, 2, 3, 4)):
            channels, *sides = output_shape()
            layers.append(self.block(channels, may_halve=min(sides) > 2))
            if min(output_shape()[1:]) > 3:
                layers.append(self.shrinking())
        layers += [self.global_pool(), nn.Flatten()]
        (width,) = output_shape()
        layers += [nn.Linear(width, 9), self.pick(nn.BatchNorm1d(9), nn.LayerNorm(9), nn.Identity()), self.activation()]
        return Graph(nn.Sequential(*layers, nn.Linear(9, 3)), shape, takes_tokens=False)

    def of_tokens(self):
        positions = self.pick(1, 4, 7)
        width = self.pick(5, 18)
        mixer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 20), self.activation(), nn.Linear(20, width))
        across = Applying(lambda x, mix: x + mix(x.transpose(1, 2)).permute(0, 2, 1), nn.Linear(positions, positions))
        layers = [
            nn.Embedding(TOKENS, width, padding_idx=self.pick(None, 0, -1)),
            Applying(lambda x, mix: x + mix(x), mixer),
            self.pick(across, nn.LayerNorm((positions, width), elementwise_affine=False)),
            Applying(self.pick(lambda x: x.mean(1), lambda x: x[:, -1], lambda x: x.sum(dim=-2))),
            nn.Linear(width, 3),
        ]
        return Graph(nn.Sequential(*layers), (positions,), takes_tokens=True)

    def block(self, channels, may_halve):
        wider = self.pick(4, 6, 10, 19)
        stride = 2 if may_halve else 1  # A user's BatchNorm cannot take one sample of one pixel.
        match self.pick("plain", "residual", "projected", "padded", "dense", "twice", "doubled", "grouped"):
            case "plain":
                return self.unit(channels, wider)
            case "residual":
                body = nn.Sequential(self.unit(channels, wider), self.unit(wider, channels, activates=False))
                return nn.Sequential(Applying(add_in_place, body), self.activation())
            case "projected":
                sides = (self.unit(channels, wider, stride), nn.Conv2d(channels, wider, 1, stride))
                return Applying(lambda x, body, shortcut: torch.add(shortcut(x), body(x)), *sides)
            case "padded":
                body = self.unit(channels, channels + 3, stride)
                new_channels = (0, 0, 0, 0, 1, 2)
                return Applying(lambda x, f: f(x) + functional.pad(x[:, :, ::stride, ::stride], new_channels), body)
            case "dense":
                parts = (self.unit(channels, wider), self.unit(channels, 2))
                return Applying(lambda x, one, other: torch.cat([one(x), x, other(x)], 1), *parts)
            case "twice":
                return Applying(lambda x, body: body(body(x)), self.unit(channels, channels))
            case "doubled":
                axis = self.pick(2, -1)
                return Applying(lambda x: torch.cat([x + x, x.tanh()], dim=axis))
        return nn.Sequential(self.unit(channels, 6), self.unit(6, self.pick(6, 12), groups=self.pick(2, 3, 6, 6)))

    def unit(self, channels, out_channels, stride=1, groups=1, activates=True):
        kernel = self.pick(1, 3, 3, 3, 5)
        has_bias = self.pick(True, False)
        convolution = nn.Conv2d(channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=has_bias)
        return nn.Sequential(convolution, self.norm(out_channels), self.activation() if activates else nn.Identity())

    def norm(self, channels):
        return self.pick(
            nn.Identity(),
            nn.BatchNorm2d(channels),
            nn.BatchNorm2d(channels, eps=1e-3, momentum=0.3, affine=False),
            FrozenBatchNorm(channels),
            StaticBatchNorm(channels),
            nn.GroupNorm(1, channels),
            nn.GroupNorm(2 - channels % 2, channels, affine=self.pick(True, False)),
        )

    def activation(self):
        smooth = (nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Dropout(0.3))
        kinked = (nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU(), nn.LeakyReLU(), nn.ReLU6(), nn.Hardtanh(-0.5, 0.7))
        return self.pick(*smooth) if self.is_smooth else self.pick(*smooth, *kinked)

    def shrinking(self):
        return self.pick(
            nn.Identity(),
            nn.Identity() if self.is_smooth else nn.MaxPool2d(2),
            nn.AvgPool2d(2, divisor_override=self.pick(None, 3)),
            nn.AvgPool2d(3, 2, 1, ceil_mode=self.pick(True, False), count_include_pad=self.pick(True, False)),
            nn.AdaptiveAvgPool2d((3, None)),
        )

    def global_pool(self):
        return self.pick(
            nn.Identity(),
            nn.AdaptiveAvgPool2d(1),
            Applying(lambda x: x.mean((2, 3))),
            Applying(lambda x: functional.avg_pool2d(x, x.size()[2:])),
        )
