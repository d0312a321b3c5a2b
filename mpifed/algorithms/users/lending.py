"""Copies of the run's own tensors, for a user's algorithm.

A change in place is refused only once it has happened, and the last round is then saved. An algorithm may also keep a
tensor whose memory a later round writes to. Neither does any harm with a copy.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from torch import Tensor

from mpifed.algorithms.block import Block
from mpifed.errors import BadInput


def copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


@contextmanager
def lending_copies(block: Block) -> Iterator[None]:
    """Within this, the block's `start` and `server` are copies."""
    start, server = block.start, block.server
    rows_are_one_vector = start.stride(0) == 0
    block.start = start[0].clone().expand_as(start) if rows_are_one_vector else start.clone()
    block.server = copies(server)
    try:
        yield
    finally:
        block.start, block.server = start, server


@contextmanager
def left_unchanged(tensors: Sequence[Tensor], fault: str) -> Iterator[None]:
    """Refuse a body that changes one of the tensors in place. torch counts each such change."""
    versions = [tensor._version for tensor in tensors]
    yield
    if versions != [tensor._version for tensor in tensors]:
        raise BadInput(f"{fault} in place. Work on a copy.")
