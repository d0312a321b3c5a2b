"""`model.width`, which the networks that come in several sizes share."""

from mpifed.experiment.fields import Positive, setting
from mpifed.experiment.model import ModelSettings
from mpifed.rounding import round_up


class WidthSettings(ModelSettings):
    """The keys of a network whose hidden layers can be made narrower or wider."""

    width: Positive = setting("Scales the channels and units of the hidden layers, which are rounded up", 1.0)

    def scaled(self, channels: int) -> int:
        """Return the size of a hidden layer that has so many channels at width 1."""
        return max(1, int(round_up(self.width * channels)))
