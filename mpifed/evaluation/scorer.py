"""What every measure offers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from mpifed.ragged import Array
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column


@dataclass(frozen=True)
class Scores:
    row: dict[str, float] = field(default_factory=dict)
    """For /rounds."""
    by_client: dict[str, Array] = field(default_factory=dict)
    """For /clients."""


class Scorer:
    columns: Mapping[str, Column] = MappingProxyType({})
    """Of /rounds, beyond those that every trace has."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.setup = worker, worker.setup

    def fill(self, scores: Scores, state: State) -> None:
        """On all ranks together."""
        raise NotImplementedError
