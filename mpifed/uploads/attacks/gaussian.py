"""The attack `gaussian`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpifed.experiment.fields import NonNegative, setting
from mpifed.ragged import Array
from mpifed.randomness import generator
from mpifed.uploads.attacks.base import UpdateAttack

if TYPE_CHECKING:
    from torch import Tensor


class GaussianAttack(UpdateAttack):
    """An attacker sends noise from N(0, sigma^2 I), whatever its update."""

    class Settings(UpdateAttack.Settings):
        sigma: NonNegative = setting("Standard deviation of what they send")

    settings: Settings

    def forge(self, updates: Tensor, keys: Array) -> Tensor:
        import torch

        size = updates.shape[1]
        noise = np.array([generator(key).standard_normal(size) for key in keys.tolist()])
        return torch.from_numpy(noise * self.settings.sigma).to(updates.device)
