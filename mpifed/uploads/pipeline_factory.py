"""The stages that an experiment asks for, in their order."""

from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.experiment.schema import Experiment
from mpifed.models.layout import Layout
from mpifed.uploads.attacks.stage import make_attack
from mpifed.uploads.compression.stage import Compression
from mpifed.uploads.compressors import make_compressor
from mpifed.uploads.personal_layers import PersonalLayers
from mpifed.uploads.stage import Pipeline, Stage


def make_pipeline(experiment: Experiment, federation: Federation, layout: Layout, parameters: Tensor) -> Pipeline:
    """`parameters` are the shared ones."""
    stages: list[Stage] = [PersonalLayers(layout)] if layout.personal else []
    stages += make_attack(experiment, federation, parameters)
    if experiment.compression.kind != "none":
        compressor = make_compressor(experiment.compression, layout.shared_parameters)
        stages.append(Compression(experiment, compressor, parameters, layout.repeated_bytes_sent))
    return Pipeline(stages)
