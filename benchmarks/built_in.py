"""mpifed's own networks, for the plain loops that it is timed against."""

import torch

from mpifed.experiment import registry
from mpifed.models.networks.base import NetworkSpec


def built_in_network(kind, input_shape, outputs):
    """Return a network for numbers or images, with its default settings. Only those for text need a corpus."""
    architecture = registry.part("model", kind)
    spec = NetworkSpec(input_shape, outputs, corpus=None, dtype=torch.float32, predicts_next_token=False)
    return architecture(architecture.Settings(kind=kind)).build(spec)
