"""`capacity.kind = "dropout"`."""

import numpy as np

from mpifed.capacity.kinds.base import ChannelRule, SliceSettings
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive


class FederatedDropout(ChannelRule):
    """Each job draws its own channels of each hidden axis, without replacement.

    Caldas, Konecny, McMahan and Talwalkar, 2018, "Expanding the Reach of Federated Learning by Reducing Client
    Resource Requirements".
    """

    class Settings(SliceSettings):
        pass

    def draws(self, jobs: Array) -> Array:
        return np.asarray(jobs["key"])

    def channels(self, draw: int, axis: int, size: int, count: int) -> Array:
        return np.argsort(derive(draw, Purpose.CHANNELS, axis, np.arange(size)))[:count]
