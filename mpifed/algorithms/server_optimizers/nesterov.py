"""Nesterov's momentum on the server: DiLoCo's outer optimizer, and its delayed form for asynchronous rounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mpifed.algorithms.server_optimizers.base import ServerOptimizer
from mpifed.experiment.fields import BelowOne, Count, Positive, setting
from mpifed.experiment.server import ServerSettings
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.base import ServerView


class ServerNesterov(ServerOptimizer):
    """The step is that of `torch.optim.SGD` with Nesterov's momentum, on the gradient -U:

        b = momentum b + U
        x += lr (U + momentum b)

    The velocity b is not held in units of the local rate, since that rate may warm up.

    With a `delay` of N, that one step is spread over N. Each adds lr U / N at once. The last of them also takes the
    mean of the N updates into b, and adds lr momentum b.

    Douillard et al., 2023, "DiLoCo: Distributed Low-Communication Training of Language Models".
    Liu et al., 2024, "Asynchronous Local-SGD Training for Language Modeling".
    """

    class Settings(ServerSettings):
        lr: Positive = setting("Server learning rate", 0.7)
        momentum: BelowOne = setting("Server momentum, in Nesterov's form", 0.9)
        delay: Count | None = setting("Spread each step over this many, with the momentum in the last", None)
        traits = (Trait.NO_STALENESS_FACTOR.where("delay"), Trait.STEPS_ITS_OWN_WAY)

    settings: Settings
    working_vectors = 4

    def step(self, update: Tensor, view: ServerView, state: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.settings
        delay = settings.delay or 1
        share = update / delay
        mean = state.get("mean", 0) + share
        # The count is kept, since a round without updates takes no step.
        count = state["count"] + 1 if "count" in state else update.new_ones(1).long()
        if delay > 1 and int(count) < delay:
            return settings.lr * share, {**state, "mean": mean, "count": count}

        velocity = settings.momentum * state.get("velocity", 0) + mean
        return settings.lr * (share + settings.momentum * velocity), {"velocity": velocity}

    def reach(self, held: Tensor, state: Mapping[str, Tensor]) -> Tensor:
        # The last of the N steps is also that of the earlier updates, which may have been wider.
        return held | (state["mean"] != 0) if "mean" in state else held
