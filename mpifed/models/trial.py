"""Trying a model on real samples, so that its faults show before anything is trained."""

import contextlib
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpifed import attributes
from mpifed.data.federation import Federation
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.models.calling import Calling
from mpifed.models.model import Model
from mpifed.models.tasks import Task, mse
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

log = logging.getLogger(__name__)
_SAMPLES = 3


@torch.no_grad()
def find_input_dtype(module: nn.Module, calling: Calling, federation: Federation, device: torch.device) -> torch.dtype:
    """Whole numbers go in as tokens if the model cannot take them as floats."""
    corpus, rows, shape = federation.corpus, _first_rows(federation), calling.input_shape(federation.input_shape)
    may_be_tokens = corpus.all_integers and corpus.scale == 1 and federation.normalize == "none"
    module.eval()
    with blamed_on(f"The model fails on samples of shape {shape}", "Make the two fit."):
        if not calling.fields:
            try:
                calling(module, _inputs(federation, rows, calling.dtype, device))
                return calling.dtype
            except Exception:
                if not may_be_tokens:
                    raise
        dtype = torch.int64 if may_be_tokens else calling.dtype
        try:
            calling(module, _inputs(federation, np.r_[rows, corpus.extreme_rows], dtype, device))
        except IndexError as error:
            span = f"whole numbers from {corpus.span[0]:g} to {corpus.span[1]:g}"
            raise IndexError(f"{error}; the inputs hold {span}, and one may be beyond its vocabulary") from error
    return dtype


def try_training(model: Model, federation: Federation) -> None:
    """It also settles the forms that the user's loss and metrics take."""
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
    fitted, metrics = model.task.fitted(targets, outputs), model.task.metrics
    model.streamed = frozenset(name for name in metrics if _gives_a_sum_and_a_count(metrics[name], outputs, fitted))
    if not _is_a_mean(model.task, outputs, targets):
        log.warning(
            f"model.loss is not the mean of its samples' losses. If it should be, check that it neither sums nor "
            f"broadcasts: it gets outputs of shape {tuple(outputs.shape)} and targets of "
            f"{tuple(fitted.shape)}."
        )


def saved_for_backward(model: Model, federation: Federation) -> float:
    """The bytes that autograd keeps for each sample, and half as much again for their gradients."""
    sizes, own = {}, {parameter.untyped_storage().data_ptr() for parameter in model.module.parameters()}

    def noted(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()).data_ptr() not in own:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor

    targets = torch.as_tensor(federation.corpus.y[_first_rows(federation)], device=model.device)
    # torch.func refuses such hooks.
    with contextlib.suppress(BadInput), torch.autograd.graph.saved_tensors_hooks(noted, lambda tensor: tensor):
        _step(model, federation, targets)
    return 1.5 * sum(sizes.values()) / _SAMPLES


def _first_rows(federation: Federation) -> Array:
    return np.resize(federation.train.rows[:_SAMPLES], _SAMPLES)


def _inputs(federation: Federation, rows: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    mean, deviation = federation.standardization
    return torch.as_tensor((federation.corpus.x[rows] * federation.corpus.scale - mean) / deviation).to(device, dtype)


def _step(model: Model, federation: Federation, targets: Tensor) -> Tensor:
    cure = f"Check it and its loss.{model.task.hint()}"
    with blamed_on("The model fails in a training step", cure), seeded_globally(0), torch.enable_grad():
        model.module.train()
        outputs = model.outputs(_inputs(federation, _first_rows(federation), model.input_dtype, model.device))
        _check_shape(tuple(outputs.shape), model.task)
        if _takes_flat_targets(model.task, outputs, targets):
            model.task = replace(model.task, target_shape=())
        loss = model.task.mean_loss(outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise BadInput("model.loss should return a tensor with one number. Return the batch's mean.")
        torch.autograd.grad(loss, model.parameters, allow_unused=True)
    return outputs.detach().clone()


def _check_shape(shape: tuple[int, ...], task: Task) -> None:
    if shape != (wanted := task.wanted_shape(shape, _SAMPLES)):
        raise BadInput(
            f"The model gives outputs of shape {shape} for {_SAMPLES} samples, but the data "
            f"has {task.described()}. Make it return {wanted}.{task.hint()}"
        )


def _takes_flat_targets(task: Task, outputs: Tensor, targets: Tensor) -> bool:
    """Regression's targets reach a loss of the user's as a matrix, unless it needs them in their own shape."""
    if type(task) is not Task or task.loss is mse or len(task.target_shape) < 2:
        return False
    with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):
        return task.loss(outputs, targets.to(outputs.dtype)).numel() == 1
    return False


def _gives_a_sum_and_a_count(metric: Callable[[Tensor, Tensor], Any], outputs: Tensor, targets: Tensor) -> bool:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # so few samples may not do
        return isinstance(found := metric(outputs.clone(), targets.clone()), tuple) and len(found) == 2
    return False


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
    mean = np.average(each, weights=task.score(outputs, targets).terms)
    return bool(np.isclose(mean, float(task.mean_loss(outputs, targets)), rtol=1e-4, equal_nan=True))
