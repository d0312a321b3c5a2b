"""Allreduce for tensors, wherever they live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mpifed.parallel.devices import synchronize
from mpifed.parallel.world import World

_MOST_VALUES_JOINED = 2**18
"""A longer tensor travels by itself, since copying it would cost more than another message."""


@dataclass(frozen=True)
class Reducer:
    """All its methods work in place, on flat tensors."""

    world: World
    cuda_aware: bool = False
    listen: Callable[[], object] = lambda: None
    """Called while this rank waits for the others."""

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """They must be of one type."""
        if self.world.size == 1:
            return
        if short := [tensor for tensor in tensors if len(tensor) <= _MOST_VALUES_JOINED]:
            joined = torch.cat([tensor.cpu() for tensor in short])
            self.world.allreduce(joined.numpy(), meanwhile=self.listen)
            for tensor, total in zip(short, joined.split([len(tensor) for tensor in short]), strict=True):
                tensor.copy_(total)
        for tensor in tensors:
            if len(tensor) > _MOST_VALUES_JOINED:
                self._reduce(tensor, "SUM")

    def keep_largest(self, tensor: Tensor) -> None:
        if self.world.size > 1:
            self._reduce(tensor, "MAX")

    def _reduce(self, values: Tensor, operation: str) -> None:
        if values.is_cpu:
            self.world.allreduce(values.numpy(), operation)
        elif self.cuda_aware:
            synchronize(values.device)  # MPI knows nothing of torch's stream
            self.world.allreduce(values, operation)
        else:
            staged = torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values)
            self.world.allreduce(staged.numpy(), operation)
            values.copy_(staged)
