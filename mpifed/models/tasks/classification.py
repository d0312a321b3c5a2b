"""Classification: each sample has one class."""

from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional

from mpifed.data.samples import UNLABELLED
from mpifed.models.tasks.base import Task
from mpifed.models.tasks.loss_functions import cross_entropy
from mpifed.ragged import Array


class Classification(Task):
    """Predicts a class from logits of shape [batch, classes], under the cross-entropy."""

    usual_loss = cross_entropy
    class_axis: ClassVar[int] = 1

    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        return (samples, self.outputs)

    def are_usable(self, outputs: Tensor, targets: Tensor) -> bool:
        """Look only at the largest logit, since one of minus infinity merely rules its class out."""
        is_labelled = self.fit_targets(outputs, targets) != UNLABELLED
        largest_logits = outputs.amax(self.class_axis)
        return bool(largest_logits.isfinite()[is_labelled].all())

    def fit_targets(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return targets

    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="none")

    def count_targets(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        return count_labelled_and_correct(_argmax(outputs, self.class_axis), targets)

    def describe_targets(self) -> str:
        return f"{self.outputs} classes"

    def hint(self) -> str:
        if self.has_own_loss:
            return ' The labels were read as classes; with model.task = "regression" your loss gets them as floats.'
        return " data.classes fixes the classes, if some do not occur."


def count_labelled_and_correct(predictions: Array, targets: Tensor) -> tuple[Array, Array]:
    """Return, for each sample, how many of its targets are labelled, and how many equal their predictions."""
    labels = targets.cpu().numpy().reshape(len(targets), -1)
    labelled = (labels != UNLABELLED).sum(axis=1)
    correct = (predictions.reshape(labels.shape) == labels).sum(axis=1)
    return labelled, correct


def _argmax(outputs: Tensor, axis: int) -> Array:
    if outputs.is_cpu:  # NumPy is several times as fast there
        return np.asarray(outputs.numpy().argmax(axis))
    return outputs.argmax(axis).cpu().numpy()
