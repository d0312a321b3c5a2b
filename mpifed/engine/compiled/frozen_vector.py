"""A model's frozen parameters, as one vector for the kernels."""

import numpy as np
import torch

from mpifed.engine.alignment import SLACK
from mpifed.engine.tracing import frozen_parameters
from mpifed.models.model import Model
from mpifed.ragged import Array


class FrozenVector:
    """A copy of the frozen parameters, which follows them when a checkpoint is loaded into the module."""

    def __init__(self, model: Model) -> None:
        self._parameters = list(frozen_parameters(model).values())
        self._slack = torch.zeros(SLACK, dtype=model.dtype)
        self._versions: list[tuple[int, int]] | None = None
        self._values = np.zeros(0)

    def current(self) -> Array:
        versions = [(parameter.data_ptr(), parameter._version) for parameter in self._parameters]
        if versions != self._versions:
            self._versions = versions
            self._values = torch.cat([*(parameter.flatten() for parameter in self._parameters), self._slack]).numpy()
        return self._values
