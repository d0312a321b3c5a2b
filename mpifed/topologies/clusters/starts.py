"""The clusters' models before round 1."""

import torch

from mpifed.data.federation import Federation
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.models.building import build_model
from mpifed.models.model import Model, Weights
from mpifed.quiet import silenced
from mpifed.randomness import Purpose, derive, generator


def further_models(experiment: Experiment, federation: Federation, model: Model, count: int) -> list[Weights]:
    """Return the starting models of all clusters but the first, which has the run's own."""
    first = model.weights()
    models = []
    for cluster in range(1, count):
        key = derive(experiment.seed, Purpose.CLUSTER, cluster)
        if model.task.optimum is not None:  # a quadratic's point has no random start of its own
            point = torch.from_numpy(generator(key).standard_normal(len(first.parameters)))
            models.append(Weights(point.to(first.parameters), first.buffers))
            continue
        with silenced():  # its notes were shown for the first model
            drawn = build_model(experiment.model_copy(update={"seed": key}), federation, model.device).weights()
        if drawn.parameters.equal(first.parameters):
            raise BadInput(
                "The clusters' models must be drawn independently, but the model is the same under every seed. "
                "Give a function that builds it with random weights, from torch's global generator."
            )
        models.append(drawn)
    return models
