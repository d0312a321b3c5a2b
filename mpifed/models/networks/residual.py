"""The modules of `model.kind = "resnet"`. Their state dict has the keys of torchvision's ResNets."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

Norm = Callable[[int], nn.Module]
"""Makes a norm for a number of channels."""


class BasicBlock(nn.Module):
    """Two 3 x 3 convolutions, whose result is added to the block's input."""

    def __init__(self, inputs: int, channels: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, channels, 3, stride)
        self.bn1 = norm(channels)
        self.conv2 = _convolution(channels, channels, 3)
        self.bn2 = norm(channels)
        shortcut = [_convolution(inputs, channels, 1, stride), norm(channels)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Any:
        inner = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(inner)).add_(self.downsample(x)).relu_()


class ResidualNetwork(nn.Module):
    """A convolution, the stages `layer1`, `layer2` and so on, a mean over the image, and a linear layer."""

    def __init__(
        self, shape: tuple[int, ...], stage_channels: Sequence[int], blocks_a_stage: int, norm: Norm, outputs: int
    ) -> None:
        super().__init__()
        self.shape = shape
        inputs = stage_channels[0]
        self.conv1 = _convolution(shape[0], inputs, 3)
        self.bn1 = norm(inputs)
        self.stage_names = [f"layer{number + 1}" for number in range(len(stage_channels))]
        for number, channels in enumerate(stage_channels):
            first = BasicBlock(inputs, channels, 2 if number else 1, norm)
            others = [BasicBlock(channels, channels, 1, norm) for _ in range(blocks_a_stage - 1)]
            self.add_module(self.stage_names[number], nn.Sequential(first, *others))
            inputs = channels
        self.fc = nn.Linear(inputs, outputs)

    def forward(self, samples: Tensor) -> Any:
        x = self.bn1(self.conv1(samples.reshape(-1, *self.shape))).relu_()
        for name in self.stage_names:
            x = self.get_submodule(name)(x)
        return self.fc(x.mean((2, 3)))


def _convolution(inputs: int, channels: int, side: int, stride: int = 1) -> nn.Conv2d:
    """Return a convolution with He's initialization. It needs no bias, since a norm follows."""
    convolution = nn.Conv2d(inputs, channels, side, stride, padding=side // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return convolution
