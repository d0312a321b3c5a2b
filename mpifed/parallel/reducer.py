"""Allreduce for tensors, wherever they live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mpifed.parallel.devices import synchronize
from mpifed.parallel.world import World

_MOST_VALUES_JOINED = 2**18
"""A longer tensor travels by itself, since copying it would cost more than another message."""


@dataclass(frozen=True)
class Reducer:
    """Reduces flat tensors over the ranks, in place. All ranks call its methods together."""

    world: World
    cuda_aware: bool = False
    """Whether MPI can read a GPU's memory. If not, tensors go through the host."""
    listen: Callable[[], object] = lambda: None
    """Called while this rank waits for the others."""

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum. They must be of one type, since the short ones share a message."""
        if self.world.size == 1:
            return
        short = [tensor for tensor in tensors if tensor.numel() <= _MOST_VALUES_JOINED]
        if short:
            self._add_up_joined(short)
        for tensor in tensors:
            if tensor.numel() > _MOST_VALUES_JOINED:
                self._allreduce(tensor, "SUM")

    def keep_largest(self, tensor: Tensor) -> None:
        """Replace each entry by its maximum."""
        if self.world.size > 1:
            self._allreduce(tensor, "MAX")

    def _add_up_joined(self, tensors: Sequence[Tensor]) -> None:
        """Join and split them in NumPy, whose calls cost a small model's round far less than torch's."""
        on_host = [tensor.cpu().numpy() for tensor in tensors]
        joined = np.concatenate(on_host)
        self.world.allreduce(joined, meanwhile=self.listen)
        start = 0
        for tensor, values in zip(tensors, on_host, strict=True):
            values[:] = joined[start : start + len(values)]
            start += len(values)
            if not tensor.is_cpu:
                tensor.copy_(torch.from_numpy(values))

    def _allreduce(self, tensor: Tensor, operation: str) -> None:
        if tensor.is_cpu:
            self.world.allreduce(tensor.numpy(), operation)
        elif self.cuda_aware:
            synchronize(tensor.device)  # MPI knows nothing of torch's stream
            self.world.allreduce(tensor, operation)
        else:
            on_host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
            self.world.allreduce(on_host.numpy(), operation)
            tensor.copy_(on_host)
