"""What happens to updates between the clients' training and the server's optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.parts import Part


class Stage(Part):
    """Passes everything on as it is. Subclasses override what differs."""

    def upload_bytes(self, before: int) -> int:
        """Known before training, since a deadline leaves time for the upload."""
        return before

    def client(self, update: Update, block: Block) -> Update:
        return update

    def server(self, total: Tensor, server: dict[str, Tensor], round_number: int) -> Tensor:
        """On every rank alike. `server` has this round's sums, and may be changed."""
        return total


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Stage] = ()

    def upload_bytes(self, size: int) -> int:
        for stage in self.stages:
            size = stage.upload_bytes(size)
        return size

    def client(self, update: Update, block: Block) -> Update:
        for stage in self.stages:
            update = stage.client(update, block)
        return update

    def server(self, total: Tensor, server: dict[str, Tensor], round_number: int) -> Tensor:
        """In the opposite order, as layers are unwrapped."""
        for stage in reversed(self.stages):
            total = stage.server(total, server, round_number)
        return total
