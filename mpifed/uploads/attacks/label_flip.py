"""The attack `label_flip`."""

from mpifed.ragged import Array
from mpifed.uploads.attacks.base import LabelAttack


class LabelFlip(LabelAttack):
    """An attacker trains on the label K - 1 - y in place of y, where there are K classes."""

    def relabel(self, labels: Array, classes: int) -> Array:
        return classes - 1 - labels
