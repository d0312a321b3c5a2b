"""The built-in losses. Like a user's, each takes (outputs, targets) and returns the mean."""

from torch import Tensor
from torch.nn import functional

cross_entropy = functional.cross_entropy


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(outputs, targets)


def half_squared_distance(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum(1).mean() / 2


def fitted(targets: Tensor, outputs: Tensor) -> Tensor:
    """Regression targets are columns. Beside outputs that are not, they would broadcast to a square."""
    return targets[:, 0] if outputs.dim() == 1 and targets.shape[1:] == (1,) else targets
