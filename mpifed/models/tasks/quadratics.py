"""The quadratics."""

import torch
from torch import Tensor, nn


class Point(nn.Module):
    """The model of the quadratics. A sample is an optimum, and the output is the way from it to x."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.x = nn.Parameter(torch.zeros(dimension))

    def forward(self, optima: Tensor) -> Tensor:
        return self.x - optima
