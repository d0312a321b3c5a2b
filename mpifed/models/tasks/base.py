"""What every task has: the outputs that a model must give, their loss, and how they are scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from mpifed.models.tasks.loss_functions import Loss
from mpifed.ragged import Array

Metric = Callable[[Tensor, Tensor], Any]
"""A metric takes (outputs, targets), and returns a number, or a sum and a count."""


class SampleScores(NamedTuple):
    """Scores with an entry for each sample, so that those of a set's parts add up to the set's."""

    losses: Array | None
    """The loss, summed over the sample's targets. It is None under a loss of the user's, which gives only means."""
    terms: Array
    """How many of the sample's targets count."""
    correct: Array
    """How many of them are predicted rightly. It is NaN where the task has no accuracy."""
    usual_losses: Array | None
    """The task's usual loss, summed likewise, where it is wanted beside a loss of the user's."""


@dataclass(frozen=True)
class Task(ABC):
    """What is learned from the data. A subclass gives its `usual_loss` and the abstract methods."""

    loss: Loss
    """The loss that is trained on: the usual one, or the user's."""
    outputs: int
    """The number of classes, labels or targets."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    optimum: Array | None = None
    """The parameters that minimize the true objective, where a formula gives them."""
    target_shape: tuple[int, ...] = ()
    """The shape of one sample's targets."""

    usual_loss: ClassVar[Loss]

    # What the outputs must be

    @abstractmethod
    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        """Return the shape that the outputs for so many samples should have, which is `given` if that will do."""

    @property
    def output_values(self) -> int:
        """The number of values in one sample's outputs."""
        return self.outputs

    def are_usable(self, outputs: Tensor, targets: Tensor) -> bool:
        """Say whether the outputs that count are finite."""
        counted_outputs, _ = self.paired(outputs, targets)
        return bool(counted_outputs.isfinite().all())

    def own_module(self) -> nn.Module | None:
        """Return the module that takes the place of `[model]`, if the task brings one."""
        return None

    # The loss

    @abstractmethod
    def fit_targets(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the stored targets in the type and the shape that go with these outputs."""

    def paired(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the arguments of a loss or a metric."""
        return outputs, self.fit_targets(outputs, targets)

    def mean_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(*self.paired(outputs, targets))

    @property
    def has_own_loss(self) -> bool:
        """Whether the loss is the user's."""
        return self.loss is not type(self).usual_loss

    @property
    def may_take_flat_targets(self) -> bool:
        """Whether the loss should be tried on targets that are a row a sample, before they are given their shape."""
        return False

    # Scoring

    @abstractmethod
    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the terms of the usual loss, for fitted targets. Their sum over `SampleScores.terms` is its mean."""

    @abstractmethod
    def count_targets(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        """Return, for each sample, how many of its fitted targets count, and how many are predicted rightly."""

    @property
    def also_scores_usual_loss(self) -> bool:
        """Whether the usual loss is measured beside the user's."""
        return False

    def score(self, outputs: Tensor, targets: Tensor) -> SampleScores:
        """Return the loss and the accuracy of each sample, as sums."""
        targets = self.fit_targets(outputs, targets)
        usual_losses = None
        if self.also_scores_usual_loss or not self.has_own_loss:
            by_target = self.loss_terms(outputs, targets).reshape(len(outputs), -1).cpu().numpy()
            # They are added up on the host, where a sample's sum does not depend on how many stand beside it.
            usual_losses = np.ascontiguousarray(by_target, np.float64).sum(axis=1)
        terms, correct = self.count_targets(outputs, targets)
        if self.has_own_loss:
            return SampleScores(None, terms, correct, usual_losses)
        return SampleScores(usual_losses, terms, correct, None)

    # For messages

    @abstractmethod
    def describe_targets(self) -> str:
        """Complete the sentence "The data has ..."."""

    def hint(self) -> str:
        """Return advice to append to a message about a model or a loss that fails. It starts with a space."""
        return ""
