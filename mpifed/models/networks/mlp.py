"""`model.kind = "mlp"`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from mpifed.experiment.fields import Count, setting
from mpifed.experiment.model import ModelSettings
from mpifed.models.networks.base import Architecture, NetworkSpec

if TYPE_CHECKING:
    from torch import nn


class Mlp(Architecture):
    """A multilayer perceptron on the flattened sample, with a ReLU after each hidden layer."""

    class Settings(ModelSettings):
        hidden: list[Count] = setting("Widths of the hidden layers", [100])

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from mpifed.models.networks.layers import ReshapingSequential, dense_layers

        inputs = math.prod(spec.input_shape)
        layers = dense_layers(inputs, *self.settings.hidden, spec.outputs)
        return ReshapingSequential((inputs,), *layers)
