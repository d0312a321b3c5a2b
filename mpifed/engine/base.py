"""What every engine offers. A block is a matrix with one client's flat parameters in each row."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from mpifed.ragged import Array

# Matrix products round differently at different alignments, so every row starts at the same one.
_ROW_ALIGNMENT = 16


@dataclass(frozen=True)
class Batch:
    """One batch for each of the block's first clients, padded to one width with repeats."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor
    """1 / count for a client's samples, and 0 for its padding."""
    counts: Array
    keys: Array | None
    """Of each client's randomness in training. None in evaluation."""


class Engine(Protocol):
    name: str

    def block_size(self, width: int) -> int:
        """How many clients to take at once, at that batch width."""

    def add_gradient(self, y: Tensor, batch: Batch, into: Tensor, scale: float, losses: Tensor | None) -> None:
        """Add `scale` times the gradients at `y` to `into`, which may be `y`, and the losses to `losses`."""

    def predict(self, y: Tensor, batch: Batch) -> list[Tensor]:
        """Each client's outputs, without padding."""


def empty_block(like: Tensor, size: int | None = None) -> Tensor:
    size = like.shape[1] if size is None else size
    return like.new_empty(len(like), -(-size // _ROW_ALIGNMENT) * _ROW_ALIGNMENT)[:, :size]


def block_copy(rows: Tensor) -> Tensor:
    return empty_block(rows).copy_(rows)


def aligned(rows: Tensor) -> Tensor:
    if rows.stride(0) % _ROW_ALIGNMENT or rows.stride(1) != 1 or rows.storage_offset() % _ROW_ALIGNMENT:
        return block_copy(rows)
    return rows
