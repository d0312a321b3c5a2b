"""What every compressor offers. A new one subclasses `Compressor`, and gets a line in the registry."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from mpifed.experiment.compression import CompressionSettings
from mpifed.experiment.traits import Trait, Traits
from mpifed.ragged import Array

if TYPE_CHECKING:
    from numpy.random import RandomState

Shapes = Mapping[str, tuple[int, ...]]
"""The shape of each parameter that is sent, by its name, in the order in which an update holds them."""


class NoCompression:
    """Updates are sent as they are."""

    class Settings(CompressionSettings):
        pass


class Compressor(ABC):
    """A way to send a vector in fewer bytes. It works on NumPy arrays, for one client at a time."""

    class Settings(CompressionSettings):
        traits: ClassVar[Traits] = (
            Trait.COMPRESSES,
            Trait.CHANGES_UPLOADS,
            Trait.KEEPS_CLIENT_STATE.where("error_feedback"),
        )

    def __init__(self, settings: Settings, shapes: Shapes) -> None:
        self.settings = settings
        self.shapes = shapes

    @abstractmethod
    def upload_bytes(self, size: int, value_bytes: int) -> int:
        """Return the bytes that a vector of `size` entries takes, if one exact entry takes `value_bytes`."""

    @abstractmethod
    def compress(self, vector: Array, random: RandomState) -> Array:
        """Return the vector that the server reconstructs. `random` belongs to this client and round."""
