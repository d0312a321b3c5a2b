"""What is learned: the outputs that a model must give, their loss, and how they are scored."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from mpifed.data.federation import Federation
from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.models.tasks.loss_functions import Loss, cross_entropy, half_squared_distance, mse
from mpifed.models.tasks.quadratics import Point
from mpifed.ragged import Array
from mpifed.user_code.references import resolve


def unpadded_mse(outputs: Tensor, targets: Tensor) -> Tensor:
    """It differs from `mse` only in name, which keeps it from the engines that would count the padding."""
    return functional.mse_loss(outputs, targets)


def binary_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    counts = targets != UNLABELLED
    return (
        functional.binary_cross_entropy_with_logits(outputs, targets * counts, counts, reduction="sum") / counts.sum()
    )


def token_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten())


def pixel_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(outputs, targets)


class Score(NamedTuple):
    """With an entry for each sample, so that the scores of a set's parts add up to the set's."""

    losses: Array | None
    """Summed over the sample's targets. None under a loss of the user's, which gives only means."""
    terms: Array
    """How many of its targets count."""
    correct: Array
    """NaN where the task has no accuracy."""
    usual_losses: Array | None
    """As `losses`, where they are wanted beside a loss of the user's."""


@dataclass(frozen=True)
class Task:
    """Regression, which the other tasks build on."""

    loss: Loss
    outputs: int
    metrics: Mapping[str, Callable[[Tensor, Tensor], Any]] = field(default_factory=dict)
    optimum: Array | None = None
    """The parameters that minimize the true objective, where a formula gives them."""
    target_shape: tuple[int, ...] = ()
    usual_loss: ClassVar[Loss] = mse

    @property
    def output_values(self) -> int:
        """For one sample."""
        return self.outputs

    @property
    def has_own_loss(self) -> bool:
        return self.loss is not type(self).usual_loss

    @property
    def also_scores_usual_loss(self) -> bool:
        return False

    def own_module(self) -> nn.Module | None:
        """Takes the place of `[model]`."""
        return None

    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """The targets as a loss or a metric gets them. Columns beside outputs that are none would broadcast."""
        targets = targets.to(outputs.dtype)
        return targets.view_as(outputs) if self._is_reshaped_for(tuple(outputs.shape), targets.shape[1]) else targets

    def paired(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The arguments of a loss or a metric."""
        return outputs, self.fitted(targets, outputs)

    def mean_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss(*self.paired(outputs, targets))

    def are_usable(self, outputs: Tensor, targets: Tensor) -> bool:
        """Whether the outputs that count are numbers."""
        return bool(self.paired(outputs, targets)[0].isfinite().all())

    def score(self, outputs: Tensor, targets: Tensor) -> Score:
        fitted, losses = self.fitted(targets, outputs), None
        if self.also_scores_usual_loss or not self.has_own_loss:
            # Added up on the host, where a sample's sum does not depend on how many stand beside it.
            by_target = self.losses(outputs, fitted).reshape(len(outputs), -1).cpu().numpy()
            losses = np.ascontiguousarray(by_target, np.float64).sum(axis=1)
        counts = self.counts(outputs, fitted)
        return Score(None, *counts, losses) if self.has_own_loss else Score(losses, *counts, None)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The parts of the usual loss, before they are added up and divided by `Score.terms`."""
        return (outputs - targets).square_().div_(outputs[0].numel())

    def counts(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        """As in `Score`."""
        return np.ones(len(outputs)), np.full(len(outputs), np.nan)

    def wanted_shape(self, shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
        """Of the outputs. It is `shape` if that will do."""
        is_free = self.loss is not mse or self._is_reshaped_for(shape, self.outputs)
        return (samples, *shape[1:]) if is_free and shape else (samples, self.outputs)

    def described(self) -> str:
        return f"{self.outputs} targets"

    def hint(self) -> str:
        """For a message about a model or a loss that fails."""
        return " If the targets are classes, set model.task." if len(self.target_shape) > 1 else ""

    def _is_reshaped_for(self, shape: tuple[int, ...], columns: int) -> bool:
        sides, given = ([side for side in sides if side != 1] for sides in (shape[1:], self.target_shape))
        return (len(shape) == 1 and columns == 1) or (len(self.target_shape) > 1 and sides == given)


class PaddedRegression(Task):
    """For series of unequal length. A loss or a metric gets the values that are no padding, laid flat."""

    usual_loss = unpadded_mse

    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        return targets.to(outputs.dtype).view_as(outputs)

    def paired(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.fitted(targets, outputs)
        counts = ~targets.isnan()
        return outputs[counts], targets[counts]

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square_().masked_fill_(targets.isnan(), 0)

    def counts(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        return (~targets.isnan()).flatten(1).sum(1).cpu().numpy(), np.full(len(outputs), np.nan)

    def wanted_shape(self, shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
        fits = shape[1:] == (self.outputs,) or self._is_reshaped_for(shape, self.outputs)
        return (samples, *shape[1:]) if fits else (samples, *self.target_shape)


class Classification(Task):
    usual_loss = cross_entropy
    class_axis: ClassVar[int] = 1

    def are_usable(self, outputs: Tensor, targets: Tensor) -> bool:
        """A logit of minus infinity rules its class out."""
        counts = self.fitted(targets, outputs) != UNLABELLED
        return bool(outputs.amax(self.class_axis).isfinite()[counts].all())

    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        return targets

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="none")

    def counts(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        return _counted(_largest(outputs, self.class_axis), targets)

    def wanted_shape(self, shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
        return samples, self.outputs

    def described(self) -> str:
        return f"{self.outputs} classes"

    def hint(self) -> str:
        if self.loss is cross_entropy:
            return " data.classes fixes the classes, if some do not occur."
        return ' The labels were read as classes; with model.task = "regression" your loss gets them as floats.'


class Multilabel(Task):
    usual_loss = binary_cross_entropy

    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        return targets.to(outputs.dtype)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        counts = targets != UNLABELLED
        return functional.binary_cross_entropy_with_logits(outputs, targets * counts, counts, reduction="none")

    def counts(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        return _counted(outputs.cpu().numpy() > 0, targets)

    def wanted_shape(self, shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
        return samples, self.outputs

    def described(self) -> str:
        return f"{self.outputs} labels"

    def hint(self) -> str:
        return ""


class Segmentation(Classification):
    """A model may know more classes than the data has."""

    usual_loss = pixel_cross_entropy

    @property
    def output_values(self) -> int:
        return self.outputs * math.prod(self.target_shape)

    def wanted_shape(self, shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
        return samples, max((self.outputs, *shape[1:2])), *self.target_shape

    def described(self) -> str:
        return f"{self.outputs} classes at each of {' x '.join(map(str, self.target_shape))} positions"

    def hint(self) -> str:
        return ""


class Tokens(Segmentation):
    """A model may leave out the last positions, where the whole batch is padding."""

    usual_loss = token_cross_entropy
    class_axis = 2

    @property
    def also_scores_usual_loss(self) -> bool:
        """The perplexity comes from it."""
        return self.has_own_loss

    def fitted(self, targets: Tensor, outputs: Tensor) -> Tensor:
        if (missing := outputs.shape[1] - targets.shape[1]) < 0 and (targets[:, missing:] != UNLABELLED).any():
            raise BadInput(f"The model gives {outputs.shape[1]} positions for longer targets. Give one for each.")
        return functional.pad(targets, (0, missing), value=UNLABELLED)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="none")

    def wanted_shape(self, shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
        positions, classes = shape[1:] if len(shape) == 3 else (*self.target_shape, 0)
        return samples, positions, max(self.outputs, classes)


class Quadratics(Task):
    """Each client has one sample, its own optimum."""

    usual_loss = half_squared_distance

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square_().div_(2)

    def own_module(self) -> nn.Module:
        return Point(self.outputs)


_TASKS: dict[str, type[Task]] = {
    "regression": Task,
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
    "tokens": Tokens,
}


def make_task(experiment: Experiment, federation: Federation) -> Task:
    settings, corpus, kind = experiment.model, federation.corpus, _TASKS[federation.corpus.task]
    if experiment.task == "quadratic":
        optimum = (federation.shares[:, None] * corpus.x).sum(0) / (1 + experiment.local.weight_decay)
        return Quadratics(half_squared_distance, len(optimum), optimum=optimum)
    kind = PaddedRegression if corpus.targets_are_padded else kind
    loss = resolve(settings.loss) if ":" in settings.loss else kind.usual_loss
    if isinstance(loss, type):
        raise BadInput(f"model.loss is the class {loss.__name__}. Name a function, or an instance of it in your file.")
    metrics = {name: resolve(reference) for name, reference in settings.metrics.items()}
    if metrics and not (federation.has_test_samples or federation.has_validation_samples):
        raise BadInput("model.metrics needs test samples, and there are none. Set partition.test_fraction.")
    shape = tuple(corpus.target_shape) if corpus.task == "regression" else corpus.y.shape[1:]
    if kind is PaddedRegression and loss is mse:
        loss = unpadded_mse
    return kind(loss, corpus.outputs, metrics, target_shape=shape)


def _largest(outputs: Tensor, axis: int) -> Array:
    """On a CPU, NumPy is several times as fast."""
    return np.asarray(outputs.numpy().argmax(axis) if outputs.is_cpu else outputs.argmax(axis).cpu().numpy())


def _counted(predicted: Array, targets: Tensor) -> tuple[Array, Array]:
    wanted = targets.cpu().numpy().reshape(len(targets), -1)
    return (wanted != UNLABELLED).sum(axis=1), (predicted.reshape(wanted.shape) == wanted).sum(axis=1)
