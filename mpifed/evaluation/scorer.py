"""The base class of all that scores a round."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from mpifed.ragged import Array
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column


@dataclass(frozen=True)
class Scores:
    """The results of an evaluation, by the names of their columns. They are complete on rank 0."""

    row: dict[str, float] = field(default_factory=dict)
    """The values for the round's row of /rounds."""
    by_client: dict[str, Array] = field(default_factory=dict)
    """The columns for /clients."""


class Scorer(ABC):
    """Measures something of the state after a round."""

    columns: Mapping[str, Column] = MappingProxyType({})
    """The columns of /rounds that it fills, beyond those that every trace has."""
    scores_global_model = False

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.setup = worker.setup

    @abstractmethod
    def score(self, state: State) -> Scores:
        """Return the scores of that state. All ranks call this together."""
