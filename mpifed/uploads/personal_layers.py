"""Keeping the personal layers on the client. Only the shared part of an update goes further."""

import torch

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import PERSONAL_LAYERS, Block
from mpifed.models.layout import Layout
from mpifed.uploads.stage import Stage


class PersonalLayers(Stage):
    client_state = PERSONAL_LAYERS

    def __init__(self, layout: Layout) -> None:
        self._shared = layout.shared_sizes

    def client(self, update: Update, block: Block) -> Update:
        shared, download = self._shared[0], block.members.downloads[0]
        kept = [block.start[:, shared:] + update.delta[:, shared:]]
        for rows, untouched, size in zip(block.buffers, download.buffers, self._shared[1:], strict=True):
            kept.append(rows[:, size:].clone())
            rows[:, size:] = untouched[size:]
        state = {name: rows for name, rows in zip(PERSONAL_LAYERS, kept, strict=True) if rows.numel()}
        is_shared = torch.arange(block.start.shape[1], device=block.start.device) < shared
        sums = {name: torch.where(is_shared, rows, 0) for name, rows in update.sums.items()}
        return Update(update.delta[:, :shared], {**update.state, **state}, sums, update.records)
