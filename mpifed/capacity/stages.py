"""The stages of an upload that holds only a portion of the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.capacity.portion import Portion
from mpifed.ragged import Array
from mpifed.uploads.compression.stage import ERROR, CompressionStage
from mpifed.uploads.stage import Stage

FlagsOfJobs = Callable[[Array], Tensor]
"""Given some jobs, it returns a row of flags for each."""


class Confinement(Stage):
    """Undoes any move outside a job's portion, such as one by the weight decay of an algorithm's own loop."""

    def __init__(self, held: FlagsOfJobs) -> None:
        self._held = held

    def apply(self, update: Update, block: Block) -> Update:
        return replace(update, delta=torch.where(self._held(block.members.jobs), update.delta, 0))


class HolderMasks(Stage):
    """Has the server average each parameter and each buffer over the clients that hold it."""

    has_masks = True

    def __init__(self, parameters: FlagsOfJobs, floats: FlagsOfJobs) -> None:
        self._parameters = parameters
        self._floats = floats

    def masks(self, block: Block) -> Tensor:
        return self._parameters(block.members.jobs)

    def buffer_masks(self, block: Block) -> Tensor:
        return self._floats(block.members.jobs)


class PortionCompression(Stage):
    """Compresses a portion as if it were the model. A client's error outside it waits until it holds those again."""

    def __init__(
        self, by_width: Mapping[float, CompressionStage], portions: Callable[[Array], Sequence[Portion]]
    ) -> None:
        self._by_width = by_width
        self._portions = portions
        self.client_state = next(iter(by_width.values())).client_state

    def apply(self, update: Update, block: Block) -> Update:
        portions = self._portions(block.members.jobs)
        stage = self._by_width[portions[0].width]
        # The personal parameters come last, and are no longer in the update.
        places = torch.stack([portion.parameters[: stage.size] for portion in portions])
        errors = block.state(ERROR, torch.zeros_like(update.delta))

        sent, new_errors = stage.compressed(update.delta.gather(1, places), errors.gather(1, places), block)
        kept = {ERROR: errors.scatter_(1, places, new_errors.to(errors.device))} if self.client_state else {}
        delta = torch.zeros_like(update.delta).scatter_(1, places, sent)
        return replace(update, delta=delta, state={**update.state, **kept})
