"""What a partition is."""

from abc import ABC, abstractmethod

from mpifed.data.corpus import Corpus
from mpifed.experiment import registry
from mpifed.experiment.partition import PartitionSettings
from mpifed.ragged import Array


class Partition(ABC):
    """A rule that gives each sample a client. Most kinds subclass `dealing.Dealer`."""

    def __init__(self, settings: PartitionSettings) -> None:
        self.settings = settings

    @abstractmethod
    def assign(self, corpus: Corpus, training_rows: Array, seed: int) -> tuple[Array, Array]:
        """Return the owner of each of the corpus's samples, which may be `NOBODY`, and the clients' names."""


def make_partition(settings: PartitionSettings) -> Partition:
    partition: Partition = registry.part("partition", settings.kind)(settings)
    return partition
