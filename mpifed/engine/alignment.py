"""The memory of a block: a matrix with one client's flat parameters in each row.

Matrix products round differently at different alignments. So every row starts at the same one, and a client's result
does not depend on its place in the block.
"""

from torch import Tensor

_ROW_ALIGNMENT = 16
SLACK = 64
"""Values after a block, so that a kernel can read whole vectors up to its end."""


def empty_block(like: Tensor, size: int | None = None) -> Tensor:
    """Return an aligned block with as many rows as `like`, and with as many columns unless `size` is given."""
    clients = len(like)
    if size is None:
        size = like.shape[1]
    pitch = -(-size // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
    return like.new_empty(clients * pitch + SLACK).as_strided((clients, size), (pitch, 1))


def block_copy(rows: Tensor) -> Tensor:
    """Return an aligned copy of the rows."""
    return empty_block(rows).copy_(rows)


def aligned(rows: Tensor) -> Tensor:
    """Return the rows themselves if they are aligned, and otherwise a copy that is."""
    if rows.stride(0) % _ROW_ALIGNMENT or rows.stride(1) != 1 or rows.storage_offset() % _ROW_ALIGNMENT:
        return block_copy(rows)
    return rows
