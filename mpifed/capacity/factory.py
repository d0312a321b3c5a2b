"""The capacity that an experiment asks for."""

from mpifed.capacity.base import Capacity
from mpifed.capacity.lora.ranks import LowerRanks
from mpifed.capacity.slicing.slices import Slices
from mpifed.data.federation import Federation
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.model import Model
from mpifed.ragged import Array


def make_capacity(experiment: Experiment, federation: Federation, model: Model, taught_labels: Array) -> Capacity:
    """Return slices, lower ranks or the whole model, as the traits say. Raise BadInput if the model does not suit."""
    if experiment.has(Trait.SLICES):
        return Slices(experiment, federation, model, taught_labels)
    if experiment.has(Trait.LOWERS_RANKS):
        return LowerRanks(experiment, model)
    return Capacity()
