"""The stage that keeps the personal layers on their client."""

import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import PERSONAL_LAYERS, Block
from mpifed.models.layout import Layout
from mpifed.uploads.stage import Stage


class PersonalLayers(Stage):
    """Cuts each of the model's vectors in two. The shared start goes on, and the personal end becomes client state."""

    client_state = PERSONAL_LAYERS

    def __init__(self, layout: Layout) -> None:
        self._shared_parameters, *self._shared_buffers = layout.shared_sizes

    def apply(self, update: Update, block: Block) -> Update:
        shared = self._shared_parameters
        personal_parameters = block.start[:, shared:] + update.delta[:, shared:]
        personal_vectors = [personal_parameters, *self._take_personal_buffers(block)]
        kept = {name: rows for name, rows in zip(PERSONAL_LAYERS, personal_vectors, strict=True) if rows.numel()}

        is_shared = torch.arange(block.start.shape[1], device=block.start.device) < shared
        shared_sums = {
            name: torch.where(is_shared, rows, 0) if rows.shape == block.start.shape else rows
            for name, rows in update.sums.items()
        }
        return Update(update.delta[:, :shared], {**update.state, **kept}, shared_sums, update.records)

    def _take_personal_buffers(self, block: Block) -> list[Tensor]:
        """Return the personal buffers, and put the downloaded ones in their place so that the server sees no change."""
        downloaded = block.members.downloads[0].buffers
        personal = []
        for rows, untouched, shared in zip(block.buffers, downloaded, self._shared_buffers, strict=True):
            personal.append(rows[:, shared:].clone())
            rows[:, shared:] = untouched[shared:]
        return personal
