"""What is learned: the outputs that a model must give, their loss, and how they are scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from mpifed.data.federation import Federation
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.files.references import resolve
from mpifed.models.networks import Point
from mpifed.ragged import Array

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes (outputs, targets), and returns the mean."""
cross_entropy: Loss = functional.cross_entropy
mse: Loss = functional.mse_loss


def half_squared_distance(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum(1).mean() / 2


class Score(NamedTuple):
    """Of some samples. The scores of a set's parts add up to the set's."""

    loss_sum: float
    terms: int
    correct: Array
    """For each sample. NaN where the task has no accuracy."""


@dataclass(frozen=True)
class Task:
    """Regression, which the other tasks build on."""

    loss: Loss
    outputs: int
    metrics: Mapping[str, Callable[[Tensor, Tensor], Any]] = field(default_factory=dict)
    optimum: Array | None = None
    """The parameters that minimize the true objective, where a formula gives them."""

    def own_module(self) -> nn.Module | None:
        """Takes the place of `[model]`."""
        return None

    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """The targets as a loss or a metric gets them. Columns beside outputs that are none would broadcast."""
        targets = targets.to(outputs.dtype)
        return targets[:, 0] if outputs.dim() == 1 and targets.shape[1:] == (1,) else targets

    def mean_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(outputs, self.fitted(targets, outputs))

    def score(self, outputs: Tensor, targets: Tensor) -> Score:
        return Score(
            float(self.mean_loss(outputs, targets)) * len(outputs), len(outputs), self.correct(outputs, targets)
        )

    def correct(self, outputs: Tensor, targets: Tensor) -> Array:
        return np.full(len(outputs), np.nan)

    def misfit(self, shape: tuple[int, ...], samples: int) -> str:
        """What outputs of that shape are at odds with, if anything."""
        fits = (samples, self.outputs) in (shape, (*shape, 1)) if self.loss is mse else shape[:1] == (samples,)
        return "" if fits else f"{self.outputs} targets"

    def hint(self) -> str:
        """For a message about a model or a loss that fails."""
        return ""


class Classification(Task):
    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        return targets

    def correct(self, outputs: Tensor, targets: Tensor) -> Array:
        return np.asarray(outputs.cpu().numpy().argmax(1) == targets.cpu().numpy(), np.float64)

    def misfit(self, shape: tuple[int, ...], samples: int) -> str:
        return "" if shape == (samples, self.outputs) else f"{self.outputs} classes"

    def hint(self) -> str:
        if self.loss is cross_entropy:
            return ""
        return ' The labels were read as classes; with model.task = "regression" your loss gets them as floats.'


class Quadratics(Task):
    """Each client has one sample, its own optimum."""

    def own_module(self) -> nn.Module:
        return Point(self.outputs)


def make_task(experiment: Experiment, federation: Federation) -> Task:
    settings, corpus = experiment.model, federation.corpus
    if experiment.task == "quadratic":
        optimum = (federation.shares[:, None] * corpus.x).sum(0) / (1 + experiment.local.weight_decay)
        return Quadratics(half_squared_distance, len(optimum), optimum=optimum)
    loss = {"cross_entropy": cross_entropy, "mse": mse}.get(settings.loss) or resolve(settings.loss)
    if isinstance(loss, type):
        raise BadInput(f"model.loss is the class {loss.__name__}. Name a function, or an instance of it in your file.")
    metrics = {name: resolve(reference) for name, reference in settings.metrics.items()}
    if metrics and not federation.has_test_samples:
        raise BadInput("model.metrics needs test samples, and there are none. Set partition.test_fraction.")
    if corpus.classes:
        return Classification(loss, len(corpus.classes), metrics)
    return Task(loss, corpus.y.shape[1], metrics)
