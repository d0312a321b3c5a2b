"""The losses whose gradients the fast engines know. They recognize each by its identity."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]
"""A loss takes (outputs, targets), and returns their mean loss."""

cross_entropy: Loss = functional.cross_entropy
mse: Loss = functional.mse_loss


def half_squared_distance(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean over the samples of ‖output - target‖² / 2."""
    return (outputs - targets).square().sum(1).mean() / 2
