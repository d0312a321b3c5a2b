"""The modules and hooks that the built-in networks share. Unlike a kind's own file, it imports torch at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


def dense_layers(*widths: int) -> list[nn.Module]:
    """Return linear layers from each width to the next, with a ReLU between any two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


class FlatteningLinear(nn.Linear):
    """A linear layer for samples of any shape."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))


class ReshapingSequential(nn.Sequential):
    """A sequence of layers that first gives each sample a shape.

    The reshaping is no layer, so the state dict has the keys of the plain `nn.Sequential`.
    """

    def __init__(self, shape: tuple[int, ...], *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.shape = shape

    def forward(self, input: Tensor) -> Any:
        x = input.reshape(-1, *self.shape)
        if x.dim() == 4:
            # torch's convolutions and pooling are faster so, and the next layers inherit the format.
            x = x.contiguous(memory_format=torch.channels_last)
        for layer in self:
            x = layer(x)
        return x


class StackedLstm(nn.Module):
    """An embedding, LSTM layers and a linear head. It answers at every position, or else at each row's last token."""

    def __init__(
        self, tokens: int, widths: Sequence[int], outputs: int, *, is_padded: bool, answers_everywhere: bool
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, widths[0])
        self.layers = nn.ModuleList(nn.LSTM(inputs, hidden, batch_first=True) for inputs, hidden in pairwise(widths))
        self.head = nn.Linear(widths[-1], outputs)
        self.is_padded = is_padded
        self.answers_everywhere = answers_everywhere

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **unused: Tensor) -> Any:
        x = self.embedding(input_ids)
        for layer in self.layers:
            x, _ = layer(x)
        if self.answers_everywhere:
            return self.head(x)
        if attention_mask is None:
            attention_mask = input_ids != 0 if self.is_padded else torch.ones_like(input_ids)
        rows = torch.arange(len(x), device=x.device)
        positions = torch.arange(x.shape[1], device=x.device)
        last_positions = (attention_mask * positions).amax(1)
        return self.head(x[rows, last_positions])


class PaddingHook:
    """Runs before a transformer's `forward`, and turns the data's padding into the transformer's own.

    It supplies an attention mask, writes the model's padding token under it, and cuts off the positions that are
    padding in the whole batch.
    """

    def __init__(self, input_names: Sequence[str], pad_token: int, is_padded: bool) -> None:
        self._input_names = input_names
        self._pad_token = pad_token
        self._is_padded = is_padded

    def __call__(self, _: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> Any:
        inputs = dict(zip(self._input_names, args, strict=False)) | kwargs
        if "attention_mask" not in inputs:
            inputs["attention_mask"] = self._mask_of(inputs["input_ids"])
        mask = inputs["attention_mask"]
        inputs["input_ids"] = inputs["input_ids"].masked_fill(mask == 0, self._pad_token)

        lengths = torch.arange(1, mask.shape[1] + 1, device=mask.device)
        longest = int((mask.any(0) * lengths).max())
        return (), {name: values[:, : max(longest, 1)] for name, values in inputs.items()}

    def _mask_of(self, input_ids: Tensor) -> Tensor:
        """Mask the zeros at a row's end. A zero before the last other token is a token itself."""
        if not self._is_padded:
            return torch.ones_like(input_ids).long()
        tokens_from_here_on = (input_ids != 0).flip(1).cumsum(1).flip(1)
        return (tokens_from_here_on > 0).long()
