"""Segmentation: each position of a sample, such as a pixel, has one class."""

import math

from torch import Tensor
from torch.nn import functional

from mpifed.models.tasks.classification import Classification


def pixel_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return `cross_entropy`. Being another function keeps it from the fast engines, which know one class a sample."""
    return functional.cross_entropy(outputs, targets)


class Segmentation(Classification):
    """Predicts a class at each position, from logits of shape [batch, classes, height, width]."""

    usual_loss = pixel_cross_entropy

    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        given_classes = given[1] if len(given) > 1 else 0
        classes = max(self.outputs, given_classes)  # a model may know more classes than the data has
        return (samples, classes, *self.target_shape)

    @property
    def output_values(self) -> int:
        return self.outputs * math.prod(self.target_shape)

    def describe_targets(self) -> str:
        positions = " x ".join(map(str, self.target_shape))
        return f"{self.outputs} classes at each of {positions} positions"

    def hint(self) -> str:
        return ""
