"""The base of the algorithms in which each client keeps a whole model of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block

KEPT_MODEL = "personal"
"""The name of the client state that holds that model."""


class KeepsPersonalModels(Algorithm):
    """Each client keeps its personal model, which starts as the first global model that it downloads.

    Such a model changes only when its client trains, so it is scored only then.
    """

    personal = True
    client_state: tuple[str, ...] = (KEPT_MODEL,)

    def personalize(self, block: Block) -> Tensor:
        return block.state(KEPT_MODEL, default=block.start)
