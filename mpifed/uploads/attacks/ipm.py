"""The attack `ipm`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.uploads.attacks.base import CollusionAttack

if TYPE_CHECKING:
    from torch import Tensor

_FACTOR = -2.0


class InnerProductManipulation(CollusionAttack):
    """The attackers send -2 mean, to turn the server's step against the honest direction.

    Xie, Koyejo and Gupta, 2019. Fall of Empires: Breaking Byzantine-tolerant SGD by Inner Product Manipulation.
    """

    def forge(self, mean: Tensor, deviation: Tensor) -> Tensor:
        return _FACTOR * mean
