"""What every aggregation rule offers. A new one subclasses `AggregationRule`, and gets a line in the registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from mpifed.experiment.aggregator import AggregatorSettings
from mpifed.experiment.traits import Trait, Traits
from mpifed.ragged import Array

if TYPE_CHECKING:
    from mpifed.uploads.robust.updates import ShardedUpdates


class AggregationRule(ABC):
    """Makes one vector of a round's updates, which all have the same weight."""

    class Settings(AggregatorSettings):
        traits: ClassVar[Traits] = (Trait.ROBUST, Trait.CHANGES_UPLOADS)

    def __init__(self, settings: AggregatorSettings) -> None:
        self.settings = settings

    @abstractmethod
    def combine(self, updates: ShardedUpdates) -> Array:
        """On all ranks together, return the combined vector, in float64."""


def largest_minority(count: int) -> int:
    """Return the most attackers among `count` clients that leave the honest ones a majority."""
    return (count - 1) // 2
