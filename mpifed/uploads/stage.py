"""What every stage offers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.parts import Part
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array


class Stage(Part):
    """Passes everything on as it is. Subclasses override what differs."""

    has_masks = False
    """Whether its clients hold only some coordinates, which `masks` flags."""

    def masks(self, block: Block) -> Tensor:
        """Return a row of flags for each client: the shared coordinates that its update holds.

        Each coordinate is then averaged over the clients that hold it.
        """
        raise NotImplementedError

    def upload_bytes(self, before: int) -> int:
        """Known before training, since a deadline leaves time for the upload."""
        return before

    def client(self, update: Update, block: Block) -> Update:
        return update

    def waves(self, clients: Array, places: Array, reducer: Reducer) -> Iterator[Array]:
        """This rank's `places` among the round's `clients`, in parts that train one after another.

        Every rank must give as many parts. Between two, the ranks may communicate.
        """
        yield places


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Stage] = ()

    @property
    def has_masks(self) -> bool:
        return any(stage.has_masks for stage in self.stages)

    def masks(self, block: Block) -> Tensor | None:
        """Return the coordinates that each client's update holds, or None if each holds all."""
        masks = None
        for stage in self.stages:
            if stage.has_masks:
                masks = stage.masks(block) if masks is None else masks & stage.masks(block)
        return masks

    def upload_bytes(self, size: int) -> int:
        for stage in self.stages:
            size = stage.upload_bytes(size)
        return size

    def client(self, update: Update, block: Block) -> Update:
        for stage in self.stages:
            update = stage.client(update, block)
        return update

    def waves(self, clients: Array, places: Array, reducer: Reducer, first: int = 0) -> Iterator[Array]:
        if first == len(self.stages):
            yield places
        else:
            for part in self.stages[first].waves(clients, places, reducer):
                yield from self.waves(clients, part, reducer, first + 1)
