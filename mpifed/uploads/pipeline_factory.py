"""The stages that an experiment asks for, in their order."""

from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.layout import Layout
from mpifed.uploads.attacks.stage import attack_stages
from mpifed.uploads.compression.stage import CompressionStage
from mpifed.uploads.kept_solver import KeptSolver
from mpifed.uploads.personal_layers import PersonalLayers
from mpifed.uploads.stage import Pipeline, Stage


def make_pipeline(experiment: Experiment, federation: Federation, layout: Layout, parameters: Tensor) -> Pipeline:
    """Return the stages that an update passes on its client. `parameters` are the shared ones."""
    stages: list[Stage] = []
    if experiment.has(Trait.KEEPS_SOLVER_STATE):
        stages.append(KeptSolver(experiment.local))
    if layout.personal:
        stages.append(PersonalLayers(layout))
    stages += attack_stages(experiment, federation, parameters)
    if experiment.has(Trait.COMPRESSES):
        shapes = {slot.name: slot.shape for slot in layout.shared_parameters}
        stages.append(CompressionStage(experiment, shapes, parameters.itemsize, layout.repeated_bytes_sent))
    return Pipeline(stages)
