"""`capacity.kind = "fedrolex"`."""

import numpy as np

from mpifed.capacity.kinds.base import ChannelRule, SliceSettings
from mpifed.ragged import Array


class FedRolex(ChannelRule):
    """A job holds a window of each hidden axis, which starts at channel 0 and rolls on by one in each round.

    Alam, Liu, Yan and Zhang, 2022, "FedRolex: Model-Heterogeneous Federated Learning with Rolling Sub-Model
    Extraction".
    """

    class Settings(SliceSettings):
        pass

    def draws(self, jobs: Array) -> Array:
        return np.asarray(jobs["started"] - 1)

    def channels(self, draw: int, axis: int, size: int, count: int) -> Array:
        return (draw + np.arange(count)) % size
