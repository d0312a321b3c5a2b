"""What every server optimizer offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mpifed.experiment.registry import part

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import ServerView
    from mpifed.experiment.server import ServerSettings


class ServerOptimizer(ABC):
    """Turns a round's update U into the step that is added to the global model. Its state is passed in and out."""

    settings: Any
    working_vectors = 0
    """How many vectors of the model's size a step holds, for the estimate of a run's memory."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings

    @abstractmethod
    def step(self, update: Tensor, view: ServerView, state: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Return what to add to the model, and the new state. The state is checkpointed, and starts empty."""

    def reach(self, held: Tensor, state: Mapping[str, Tensor]) -> Tensor:
        """Flag the coordinates that the next step may change, if its updates hold only some."""
        return held


def make_server_optimizer(settings: ServerSettings) -> ServerOptimizer:
    """Build the optimizer that `[server]` asks for."""
    optimizer: ServerOptimizer = part("server", settings.kind)(settings)
    return optimizer
