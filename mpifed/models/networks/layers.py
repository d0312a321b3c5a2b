"""The built-in networks. Each takes samples in the data's own shape."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mpifed.errors import BadInput, suggestion

Shape = tuple[int, ...]
_VGG11_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))


class Reshaping(nn.Sequential):
    """Reshapes first without a layer for it, so that the state dict's keys are those of the plain network."""

    def __init__(self, shape: Shape, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.shape = shape

    def forward(self, input: Tensor) -> Any:
        x = input.reshape(-1, *self.shape)
        if x.dim() == 4:  # torch's convolutions and pooling are faster so, and the next layers inherit it
            x = x.contiguous(memory_format=torch.channels_last)
        for layer in self:
            x = layer(x)
        return x


class Lstm(nn.Module):
    """LEAF's network for text. It answers at every position, or else at each row's last."""

    def __init__(self, tokens: int, widths: Sequence[int], outputs: int, is_padded: bool, everywhere: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, widths[0])
        self.layers = nn.ModuleList(nn.LSTM(*pair, batch_first=True) for pair in itertools.pairwise(widths))
        self.head = nn.Linear(widths[-1], outputs)
        self.is_padded, self.everywhere = is_padded, everywhere

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Any:
        x = self.embedding(input_ids)
        for layer in self.layers:
            x = layer(x)[0]
        if self.everywhere:
            return self.head(x)
        if attention_mask is None:
            attention_mask = input_ids != 0 if self.is_padded else torch.ones_like(input_ids)
        lasts = (attention_mask * torch.arange(x.shape[1], device=x.device)).amax(1)
        return self.head(x[torch.arange(len(x), device=x.device), lasts])


def mlp(input_shape: Shape, outputs: int, hidden: Sequence[int]) -> nn.Module:
    inputs = math.prod(input_shape)
    return Reshaping((inputs,), *_dense(inputs, *hidden, outputs))


def lenet(input_shape: Shape, outputs: int) -> nn.Module:
    channels, *sides = shape = _image_shape(input_shape, "lenet", smallest=16)
    layers: list[nn.Module] = []
    for before, after in ((channels, 6), (6, 16)):
        layers += [nn.Conv2d(before, after, 5), nn.ReLU(), nn.MaxPool2d(2)]
        sides = [(side - 4) // 2 for side in sides]
    return Reshaping(shape, *layers, nn.Flatten(), *_dense(16 * math.prod(sides), 120, 84, outputs))


def cnn(input_shape: Shape, outputs: int) -> nn.Module:
    """As in FedAvg's paper: 1,663,370 parameters for MNIST."""
    channels, *sides = shape = _image_shape(input_shape, "cnn", smallest=4)
    layers: list[nn.Module] = []
    for before, after in ((channels, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    return Reshaping(shape, *layers, nn.Flatten(), *_dense(64 * math.prod(side // 4 for side in sides), 512, outputs))


def vgg11(input_shape: Shape, outputs: int) -> nn.Module:
    """As in FedNova's paper: no BatchNorm, and 9,750,922 parameters for CIFAR-10."""
    channels, *sides = shape = _image_shape(input_shape, "vgg11", smallest=17)
    layers: list[nn.Module] = []
    for stage in _VGG11_STAGES:
        for width in stage:
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.normal_(convolution.weight, std=math.sqrt(2 / (9 * width)))
            nn.init.zeros_(convolution.get_parameter("bias"))
            layers += [convolution, nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2, ceil_mode=True))  # rounding up lets 28 x 28 images through
        sides = [math.ceil(side / 2) for side in sides]
    layers.append(nn.Flatten())
    for inputs in (channels * math.prod(sides), 512):
        layers += [nn.Dropout(0.5), nn.Linear(inputs, 512), nn.ReLU()]
    return Reshaping(shape, *layers, nn.Linear(512, outputs))


def from_torchvision(input_shape: Shape, outputs: int, name: str, args: Mapping[str, Any]) -> nn.Module:
    from torchvision import models

    if name not in (names := models.list_models(models)):
        raise BadInput(f"model.name is {name!r}, which torchvision lacks. {suggestion(name, names)}")
    one_output = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    network: nn.Module = models.get_model(name, **{"num_classes": outputs, **one_output, **args})
    shape = _image_shape(input_shape, name, smallest=1)
    colours = 3 if shape[0] == 1 else -1  # its networks expect colour, so grey is repeated
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].reshape(-1, *shape).expand(-1, colours, -1, -1))
    return network


def _dense(*widths: int) -> list[nn.Module]:
    pairs = [(nn.Linear(before, after), nn.ReLU()) for before, after in itertools.pairwise(widths)]
    return list(itertools.chain(*pairs))[:-1]


def _image_shape(shape: Shape, name: str, smallest: int) -> Shape:
    if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:  # as LEAF stores FEMNIST
        shape = (math.isqrt(shape[0]),) * 2
    if len(shape) == 2:
        shape = (1, *shape)
    if len(shape) != 3 or min(shape[1:]) < smallest:
        raise BadInput(
            f"{name} needs images of at least {smallest} x {smallest}, channels first, but a sample has "
            f"shape {shape}. Choose another model.kind, or reshape the data."
        )
    return shape
