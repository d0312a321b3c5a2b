"""What a reader is."""

from abc import ABC, abstractmethod

from mpifed.data.recipe import Recipe
from mpifed.data.samples import Source
from mpifed.experiment import registry
from mpifed.experiment.data import DataSettings


class Reader(ABC):
    """A kind of data. It finds its files and yields their samples, which the conversion then checks and encodes.

    Checking an experiment imports its reader, so a reader imports a heavy library only when it reads.
    """

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings

    @abstractmethod
    def source(self, recipe: Recipe) -> Source:
        """Find the data. Every launch calls this, so the reading is left to `Source.read`, which a cache hit spares."""


def make_reader(settings: DataSettings) -> Reader:
    reader: Reader = registry.part("data", settings.kind)(settings)
    return reader
