"""The attack `alie`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.uploads.attacks.base import CollusionAttack

if TYPE_CHECKING:
    from torch import Tensor

_DEVIATIONS = 1.5


class LittleIsEnough(CollusionAttack):
    """The attackers send mean + 1.5 deviation, which shifts every coordinate and yet passes for honest.

    Baruch, Baruch and Goldberg, 2019. A Little Is Enough: Circumventing Defenses for Distributed Learning.
    """

    def forge(self, mean: Tensor, deviation: Tensor) -> Tensor:
        return mean + _DEVIATIONS * deviation
