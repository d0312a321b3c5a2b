"""`capacity.kind = "full"`."""

from mpifed.experiment.capacity import CapacitySettings


class FullCapacity:
    """Every client trains the whole model."""

    class Settings(CapacitySettings):
        pass
