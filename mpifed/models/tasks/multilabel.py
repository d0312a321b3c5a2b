"""Multilabel classification: each sample has or lacks each of several labels."""

from torch import Tensor
from torch.nn import functional

from mpifed.data.samples import UNLABELLED
from mpifed.models.tasks.base import Task
from mpifed.models.tasks.classification import count_labelled_and_correct
from mpifed.ragged import Array


def binary_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean binary cross-entropy of logits, over the targets that are labelled."""
    is_labelled = targets != UNLABELLED
    total = functional.binary_cross_entropy_with_logits(outputs, targets * is_labelled, is_labelled, reduction="sum")
    return total / is_labelled.sum()


class Multilabel(Task):
    """Predicts each label from a logit of its own, in outputs of shape [batch, labels]."""

    usual_loss = binary_cross_entropy

    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        return (samples, self.outputs)

    def fit_targets(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return targets.to(outputs.dtype)

    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        is_labelled = targets != UNLABELLED
        return functional.binary_cross_entropy_with_logits(
            outputs, targets * is_labelled, is_labelled, reduction="none"
        )

    def count_targets(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        return count_labelled_and_correct(outputs.cpu().numpy() > 0, targets)

    def describe_targets(self) -> str:
        return f"{self.outputs} labels"
