"""The stages that an update passes through on its client, between training and the upload."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.parts import Part
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array


class Stage(Part):
    """A stage that passes everything on as it is. Subclasses override what differs."""

    has_masks = False
    """Whether its clients hold only some coordinates, which `masks` flags."""

    def apply(self, update: Update, block: Block) -> Update:
        """Return what a block's clients pass on in place of `update`.

        Unless this stage or an earlier one has its own `waves`, that may be asked before the round that uses the jobs.
        """
        return update

    def upload_bytes(self, before: int) -> int:
        """Return an upload's size after this stage. It is asked before training, since a deadline must allow for it."""
        return before

    def masks(self, block: Block) -> Tensor:
        """Return a row of flags for each client: the shared coordinates that its update holds.

        Each coordinate is then averaged over the clients that hold it.
        """
        raise NotImplementedError

    def buffer_masks(self, block: Block) -> Tensor | None:
        """Do for the float buffers what `masks` does for the parameters. With None, each client holds all."""
        return None

    def waves(self, clients: Array, places: Array, reducer: Reducer) -> Iterator[Array]:
        """Yield this rank's `places` among the round's `clients`, in waves that train one after another.

        Every rank must yield as many waves. Between two, the ranks may communicate: that is how colluding attackers
        learn what the honest clients have sent.
        """
        yield places


@dataclass(frozen=True)
class Pipeline:
    """Some stages in their order. Each method applies all of theirs."""

    stages: Sequence[Stage] = ()

    def apply(self, update: Update, block: Block) -> Update:
        for stage in self.stages:
            update = stage.apply(update, block)
        return update

    def upload_bytes(self, size: int) -> int:
        for stage in self.stages:
            size = stage.upload_bytes(size)
        return size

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

    def buffer_masks(self, block: Block) -> Tensor | None:
        masks = [own for stage in self.stages if (own := stage.buffer_masks(block)) is not None]
        return reduce(operator.and_, masks) if masks else None

    def split_before_waves(self) -> tuple["Pipeline", "Pipeline"]:
        """Return the first stages, which need only the job, and those from the first one that needs its round too."""
        have_waves = [type(stage).waves is not Stage.waves for stage in self.stages]
        first = have_waves.index(True) if any(have_waves) else len(self.stages)
        return Pipeline(self.stages[:first]), Pipeline(self.stages[first:])

    def waves(self, clients: Array, places: Array, reducer: Reducer, first: int = 0) -> Iterator[Array]:
        """Yield the waves of the stage number `first`, each cut further by the stages after it."""
        if first == len(self.stages):
            yield places
            return
        for wave in self.stages[first].waves(clients, places, reducer):
            yield from self.waves(clients, wave, reducer, first + 1)
