"""The quadratics of FedNova's paper, on which every method's limit is known.

Client i minimizes ‖x - e_i‖² / 2, and its one sample is its optimum e_i.

Wang et al., 2020, "Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization".
"""

import torch
from torch import Tensor, nn

from mpifed.data.federation import Federation
from mpifed.models.tasks.loss_functions import half_squared_distance
from mpifed.models.tasks.regression import Regression


class Point(nn.Module):
    """The model, which is just the point x. Its output for a client's optimum is x - e_i, and the target is zero."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.x = nn.Parameter(torch.zeros(dimension))

    def forward(self, optima: Tensor) -> Tensor:
        return self.x - optima


class QuadraticTask(Regression):
    """Moves a point towards the clients' optima."""

    usual_loss = half_squared_distance

    def own_module(self) -> nn.Module:
        return Point(self.outputs)

    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square_().div_(2)


def make_quadratic_task(federation: Federation, weight_decay: float) -> QuadraticTask:
    """Return the task with its optimum, which is Σ p_i e_i / (1 + weight_decay) for the clients' shares p_i."""
    mean_optimum = (federation.shares[:, None] * federation.corpus.x).sum(0)
    optimum = mean_optimum / (1 + weight_decay)
    return QuadraticTask(half_squared_distance, len(optimum), optimum=optimum)
