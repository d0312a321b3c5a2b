"""The three families of attacks. A new attack subclasses one of them, and gets a line in the registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from mpifed.experiment.byzantine import ByzantineSettings
from mpifed.experiment.traits import Trait, Traits
from mpifed.ragged import Array

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.experiment.sections import Sections


class NoAttack:
    """Every client is honest."""

    class Settings(ByzantineSettings):
        pass


class Attack:
    """What all attacks have in common."""

    class Settings(ByzantineSettings):
        traits: ClassVar[Traits] = (Trait.ATTACKS, Trait.CHANGES_UPLOADS)

        def problems(self, experiment: Sections) -> Iterator[str]:
            if (self.count is None) == (self.clients is None):
                yield f"byzantine.kind = {self.kind} needs to know who attacks. Set either byzantine.count or clients."

    def __init__(self, settings: Settings) -> None:
        self.settings = settings


class LabelAttack(Attack, ABC):
    """The attackers train as everyone does, but on false labels."""

    class Settings(Attack.Settings):
        traits: ClassVar[Traits] = (Trait.POISONS_LABELS,)

    @abstractmethod
    def relabel(self, labels: Array, classes: int) -> Array:
        """Return the labels that the attackers train on, given the true ones."""


class UpdateAttack(Attack, ABC):
    """Each attacker trains honestly, and then forges its update by itself."""

    class Settings(Attack.Settings):
        traits: ClassVar[Traits] = (Trait.FORGES_UPDATES,)

    @abstractmethod
    def forge(self, updates: Tensor, keys: Array) -> Tensor:
        """Return a row for each attacker to send, given a row with its true update and a key for its random draws."""


class CollusionAttack(Attack, ABC):
    """The attackers see the round's honest updates first, and then all send the same vector."""

    class Settings(Attack.Settings):
        traits: ClassVar[Traits] = (Trait.COPIES_UPDATES,)

    @abstractmethod
    def forge(self, mean: Tensor, deviation: Tensor) -> Tensor:
        """Return that vector, given the honest updates' mean and sample deviation in each coordinate."""
