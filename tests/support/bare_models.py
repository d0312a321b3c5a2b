"""A torch module as mpifed's `Model`, without an experiment around it."""

import torch

from mpifed.models.batch_norm import tolerate_single_samples
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions
from mpifed.models.tasks.classification import Classification
from mpifed.models.tasks.regression import Regression


def model_of(module, loss=loss_functions.cross_entropy, dtype=torch.float32, input_dtype=None):
    tolerate_single_samples(module)
    task = Regression if loss is loss_functions.mse else Classification
    return Model(module.to(dtype), task(loss, 0), dtype, input_dtype or dtype)
