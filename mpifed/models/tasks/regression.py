"""Regression: the targets are numbers, of any shape."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from mpifed.models.tasks.base import Task
from mpifed.models.tasks.loss_functions import mse
from mpifed.ragged import Array


class Regression(Task):
    """Predicts numbers, under the mean squared error. The data stores each sample's targets as one row."""

    usual_loss = mse

    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        # A loss of the user's may take outputs of any shape, such as a mean and a variance for each target.
        is_acceptable = self.has_own_loss or self._needs_reshaped_targets(given, self.outputs)
        if given and is_acceptable:
            return (samples, *given[1:])
        return (samples, self.outputs)

    def fit_targets(self, outputs: Tensor, targets: Tensor) -> Tensor:
        targets = targets.to(outputs.dtype)
        if self._needs_reshaped_targets(tuple(outputs.shape), columns=targets.shape[1]):
            return targets.view_as(outputs)
        return targets

    @property
    def may_take_flat_targets(self) -> bool:
        return self.has_own_loss and len(self.target_shape) > 1

    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square_().div_(outputs[0].numel())

    def count_targets(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        return np.ones(len(outputs)), np.full(len(outputs), np.nan)

    def describe_targets(self) -> str:
        return f"{self.outputs} targets"

    def hint(self) -> str:
        return " If the targets are classes, set model.task." if len(self.target_shape) > 1 else ""

    def _needs_reshaped_targets(self, output_shape: tuple[int, ...], columns: int) -> bool:
        """Say whether the outputs are the rows of targets in another shape, against which rows would broadcast."""
        if len(output_shape) == 1 and columns == 1:
            return True
        return len(self.target_shape) > 1 and _squeezed(output_shape[1:]) == _squeezed(self.target_shape)


def unpadded_mse(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return `mse`. Being another function keeps it from the fast engines, which would count the padding."""
    return functional.mse_loss(outputs, targets)


class PaddedRegression(Regression):
    """Predicts series of unequal length, which are padded with NaN. A loss or a metric gets the real values, flat."""

    usual_loss = unpadded_mse

    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        if given[1:] == (self.outputs,) or self._needs_reshaped_targets(given, self.outputs):
            return (samples, *given[1:])
        return (samples, *self.target_shape)

    def fit_targets(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return targets.to(outputs.dtype).view_as(outputs)

    def paired(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.fit_targets(outputs, targets)
        is_real = ~targets.isnan()
        return outputs[is_real], targets[is_real]

    @property
    def may_take_flat_targets(self) -> bool:
        return False

    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square_().masked_fill_(targets.isnan(), 0)

    def count_targets(self, outputs: Tensor, targets: Tensor) -> tuple[Array, Array]:
        is_real = ~targets.isnan()
        return is_real.flatten(1).sum(1).cpu().numpy(), np.full(len(outputs), np.nan)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
