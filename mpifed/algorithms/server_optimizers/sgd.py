"""SGD on the server, with or without momentum."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mpifed.algorithms.server_optimizers.base import ServerOptimizer
from mpifed.experiment.fields import BelowOne, Positive, setting
from mpifed.experiment.server import ServerSettings
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import ServerView


class ServerSgd(ServerOptimizer):
    """The step is lr U. With momentum it is FedAvgM:

        b = momentum b + U / eta
        x += lr eta b

    The velocity b is held in units of the local rate eta, so that a cut of that rate shortens it at once.

    Hsu, Qi and Brown, 2019, "Measuring the Effects of Non-Identical Data Distribution for Federated Visual
    Classification".
    """

    class Settings(ServerSettings):
        lr: Positive = setting("Server learning rate", 1.0)
        momentum: BelowOne = setting("Server momentum", 0.0)
        traits = (Trait.STEPS_ITS_OWN_WAY.where("momentum"), Trait.STEPS_ITS_OWN_WAY.unless("lr", 1))

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.working_vectors = 2 if settings.momentum else 0

    def step(self, update: Tensor, view: ServerView, state: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.settings
        if not settings.momentum:
            return update if settings.lr == 1 else settings.lr * update, {}
        velocity = settings.momentum * state.get("velocity", 0) + update / view.local_lr
        return settings.lr * view.local_lr * velocity, {"velocity": velocity}
