"""Trying a model on real samples, so that its faults show before anything is trained."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpifed import attributes
from mpifed.data.federation import Federation
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.models.model import Model
from mpifed.models.tasks import Task
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

log = logging.getLogger(__name__)
_SAMPLES = 3


@torch.no_grad()
def find_input_dtype(
    module: nn.Module, federation: Federation, dtype: torch.dtype, device: torch.device
) -> torch.dtype:
    """Whole numbers go in as tokens if the model cannot take them as floats."""
    corpus, rows = federation.corpus, _first_rows(federation)
    module.eval()
    with blamed_on(f"The model fails on samples of shape {federation.input_shape}", "Make the two fit."):
        try:
            module(_inputs(federation, rows, dtype, device))
        except Exception:
            if not corpus.all_integers or corpus.scale != 1 or federation.normalize != "none":
                raise
            extremes = np.array([corpus.x.argmin(), corpus.x.argmax()]) // corpus.x[0].size
            module(_inputs(federation, np.r_[rows, extremes], torch.int64, device))
            return torch.int64
    return dtype


def try_training(model: Model, federation: Federation) -> None:
    targets = torch.as_tensor(federation.corpus.y[_first_rows(federation)], device=model.device)
    buffers, untouched = model.weights().buffers, _attributes(model)
    outputs = _step(model, federation, targets)
    model.load_buffers(buffers)

    weights, after_one = model.weights(), _attributes(model)
    if after_one != untouched:
        # A cache or a stored activation is the same after a second step, and leaves its outputs as they were.
        same_outputs = torch.allclose(outputs, _step(model, federation, targets), equal_nan=True)
        model.bind(weights.parameters)
        model.load_buffers(buffers)
        if names := attributes.changed(after_one if same_outputs else untouched, _attributes(model)):
            log.warning(
                f"The model's {abridged(names)} changes as it trains, and is neither a parameter nor a buffer. It "
                "passes from client to client and is not checkpointed, so results that use it depend on the number "
                "of ranks. Make it a buffer, or draw from torch's global generator."
            )
    if not _is_a_mean(model.task, outputs, targets):
        log.warning(
            f"model.loss is not the mean of its samples' losses. If it should be, check that it neither sums nor "
            f"broadcasts: it gets outputs of shape {tuple(outputs.shape)} and targets of "
            f"{tuple(model.task.fitted(targets, outputs).shape)}."
        )


def _first_rows(federation: Federation) -> Array:
    return np.resize(federation.train.rows[:_SAMPLES], _SAMPLES)


def _inputs(federation: Federation, rows: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    mean, deviation = federation.standardization
    return torch.as_tensor((federation.corpus.x[rows] * federation.corpus.scale - mean) / deviation).to(device, dtype)


def _step(model: Model, federation: Federation, targets: Tensor) -> Tensor:
    cure = f"Check it and its loss.{model.task.hint()}"
    with blamed_on("The model fails in a training step", cure), seeded_globally(0), torch.enable_grad():
        outputs = model.module.train()(_inputs(federation, _first_rows(federation), model.input_dtype, model.device))
        outputs = _checked(outputs, model.task).to(model.dtype)
        loss = model.task.mean_loss(outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise BadInput("model.loss should return a tensor with one number. Return the batch's mean.")
        torch.autograd.grad(loss, model.parameters, allow_unused=True)
    return outputs.detach().clone()


def _checked(outputs: Any, task: Task) -> Tensor:
    if not isinstance(outputs, Tensor):
        raise BadInput(f"The model returns a {type(outputs).__name__}. Return one tensor, a row a sample.")
    if misfit := task.misfit(tuple(outputs.shape), _SAMPLES):
        raise BadInput(
            f"The model gives outputs of shape {tuple(outputs.shape)} for {_SAMPLES} samples, but the data "
            f"has {misfit}. Make it return {(_SAMPLES, task.outputs)}.{task.hint()}"
        )
    return outputs


def _attributes(model: Model) -> attributes.Snapshot:
    found = attributes.snapshot(model.task.loss, "loss.")
    for name, layer in model.module.named_modules():
        found |= attributes.snapshot(layer, name and f"{name}.")
    return found


def _is_a_mean(task: Task, outputs: Tensor, targets: Tensor) -> bool:
    try:
        each = [float(task.mean_loss(outputs[[row]], targets[[row]])) for row in range(len(outputs))]
    except Exception:
        return False
    return bool(np.isclose(np.mean(each), float(task.mean_loss(outputs, targets)), rtol=1e-4, equal_nan=True))
