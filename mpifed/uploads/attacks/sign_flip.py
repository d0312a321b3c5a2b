"""The attack `sign_flip`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.ragged import Array
from mpifed.uploads.attacks.base import UpdateAttack

if TYPE_CHECKING:
    from torch import Tensor


class SignFlip(UpdateAttack):
    """An attacker sends -u in place of its update u."""

    def forge(self, updates: Tensor, keys: Array) -> Tensor:
        return -updates
