"""Several models that are the rows of matrices already, so that a block need not stack them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

from torch import Tensor

from mpifed.models.model import Buffers, Weights


@dataclass(frozen=True)
class StackedWeights(Sequence[Weights]):
    """The matrices may be views of the clients' state, and must not be changed."""

    parameters: Tensor
    buffers: Buffers

    def __len__(self) -> int:
        return len(self.parameters)

    @overload
    def __getitem__(self, rows: int) -> Weights: ...

    @overload
    def __getitem__(self, rows: slice) -> "StackedWeights": ...

    def __getitem__(self, rows: int | slice) -> "Weights | StackedWeights":
        kind = StackedWeights if isinstance(rows, slice) else Weights
        return kind(self.parameters[rows], Buffers(self.buffers.floats[rows], self.buffers.integers[rows]))
