"""A torch module, seen as one flat vector of trainable parameters and two of buffers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mpifed.errors import BadInput

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Slot:
    """Where one parameter lies in the flat vector."""

    offset: int
    shape: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _strides(self) -> tuple[int, ...]:
        return torch.empty(self.shape, device="meta").stride()

    def of(self, flat: Tensor) -> Tensor:
        """A view of the parameter in a vector, or in each row of a block."""
        shape, strides = self.shape, self._strides
        if flat.ndim == 2:
            shape, strides = (flat.size(0), *shape), (flat.stride(0), *strides)
        return flat.as_strided(shape, strides, flat.storage_offset() + self.offset)


@dataclass(frozen=True)
class Buffers:
    real: Tensor
    whole: Tensor


@dataclass(frozen=True)
class Weights:
    parameters: Tensor
    buffers: Buffers


@dataclass
class Model:
    module: nn.Module
    loss: Loss
    dtype: torch.dtype
    input_dtype: torch.dtype
    metrics: Mapping[str, Callable[[Tensor, Tensor], Any]] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        self.module.to(self.device)
        self.parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        self.slots, self.size = [], 0
        for parameter in self.parameters:
            self.slots.append(Slot(self.size, tuple(parameter.shape)))
            self.size += parameter.numel()
        self._buffer_shapes = {name: buffer.shape for name, buffer in self.module.named_buffers()}
        self.has_buffers = bool(self._buffer_shapes)
        self._no_buffers = Buffers(
            *(torch.zeros(0, dtype=kind, device=self.device) for kind in (self.dtype, torch.int64))
        )

    def bind(self, flat: Tensor) -> None:
        """Make the module compute with `flat`, without copying it."""
        for parameter, slot in zip(self.parameters, self.slots, strict=True):
            parameter.data = slot.of(flat)

    def weights(self) -> Weights:
        return Weights(torch.cat([parameter.detach().flatten() for parameter in self.parameters]), self.read_buffers())

    def read_buffers(self) -> Buffers:
        if not self.has_buffers:
            return self._no_buffers
        real, whole = ([buffer.detach().flatten() for buffer in kind] for kind in self._buffers())
        return Buffers(torch.cat([self._no_buffers.real, *real]), torch.cat([self._no_buffers.whole, *whole]))

    def write_buffers(self, buffers: Buffers) -> None:
        if not self.has_buffers:
            return
        for targets, flat in zip(self._buffers(), (buffers.real, buffers.whole), strict=True):
            for target, values in zip(targets, flat.split([t.numel() for t in targets]), strict=False):
                target.data = values.view(target.shape).to(target.dtype, copy=True)

    def state_dict(self, weights: Weights) -> dict[str, Tensor]:
        self.bind(weights.parameters)
        self.write_buffers(weights.buffers)
        return {key: value for key, value in self.module.state_dict().items() if isinstance(value, Tensor)}

    def _buffers(self) -> tuple[list[Tensor], list[Tensor]]:
        # Looked up anew each time, since a module may replace a buffer and not change it in place.
        buffers = dict(self.module.named_buffers())
        for name in buffers.keys() | self._buffer_shapes.keys():
            if name not in buffers or buffers[name].shape != self._buffer_shapes.get(name):
                raise BadInput(f"The model's buffer {name} changed shape, so it has no average. Give it a fixed one.")
        real = [buffer for buffer in buffers.values() if buffer.is_floating_point()]
        return real, [buffer for buffer in buffers.values() if not buffer.is_floating_point()]
