"""The losses for a block of clients.

Each takes `out` as [clients, outputs, batch], adds each client's mean loss to `totals` if they are given, and returns
the gradient of each sample's own loss.
"""

from collections.abc import Callable

from torch import Tensor

from mpifed.engine.base import Batch
from mpifed.models.tasks import loss_functions

StackedLoss = Callable[[Tensor, Batch, Tensor | None], Tensor]


def _cross_entropy(out: Tensor, batch: Batch, totals: Tensor | None) -> Tensor:
    """Return softmax(out) - one_hot(label), the gradient of -log softmax(out)[label]."""
    log_probabilities = out.log_softmax(1)
    labels = batch.targets.unsqueeze(1)
    if totals is not None:
        totals -= (log_probabilities.gather(1, labels).squeeze(1) * batch.weights).sum(1)
    return log_probabilities.exp_().scatter_(1, labels, -1, reduce="add")


def _mse(out: Tensor, batch: Batch, totals: Tensor | None) -> Tensor:
    return _squared_error(out, batch, totals, factor=1 / out.shape[1])


def _half_squared_distance(out: Tensor, batch: Batch, totals: Tensor | None) -> Tensor:
    return _squared_error(out, batch, totals, factor=0.5)


def _squared_error(out: Tensor, batch: Batch, totals: Tensor | None, factor: float) -> Tensor:
    """Return 2 factor (out - target), the gradient of factor |out - target|^2."""
    errors = out - batch.targets.mT
    if totals is not None:
        totals += (errors * errors * batch.weights.unsqueeze(1)).flatten(1).sum(1) * factor
    return errors * (2 * factor)


STACKED_LOSSES: dict[Callable[..., Tensor], StackedLoss] = {
    loss_functions.cross_entropy: _cross_entropy,
    loss_functions.mse: _mse,
    loss_functions.half_squared_distance: _half_squared_distance,
}
