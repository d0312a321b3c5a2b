"""`model.kind = "linear"`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from mpifed.models.networks.base import Architecture, NetworkSpec

if TYPE_CHECKING:
    from torch import nn


class Linear(Architecture):
    """One linear layer on the flattened sample: y = W x + b.

    Under cross-entropy it is multinomial logistic regression, and under the squared error it is least squares.
    """

    def build(self, spec: NetworkSpec) -> nn.Module:
        from mpifed.models.networks.layers import FlatteningLinear

        return FlatteningLinear(math.prod(spec.input_shape), spec.outputs)
