"""What every kind of `[capacity]` offers."""

from typing import ClassVar

import numpy as np

from mpifed.experiment.capacity import LevelSettings
from mpifed.experiment.fields import setting
from mpifed.experiment.traits import Trait, Traits
from mpifed.ragged import Array


class SliceSettings(LevelSettings):
    """The keys of the kinds that slice."""

    scaler: bool = setting("In training, divide by the width before each norm, or else each hidden activation", True)
    mask_labels: bool = setting("A client trains with logits of 0 for the classes that it lacks", False)

    traits: ClassVar[Traits] = (Trait.SLICES,)


class ChannelRule:
    """Says which channels a job holds. By itself it gives the first ones, and a subclass overrides what differs."""

    def draws(self, jobs: Array) -> Array:
        """Return a whole number for each job. Jobs of one width with the same number hold the same channels."""
        return np.zeros(len(jobs), np.int64)

    def channels(self, draw: int, axis: int, size: int, count: int) -> Array:
        """Return `count` of the `size` channels of the hidden axis with that number, in any order."""
        return np.arange(count)
