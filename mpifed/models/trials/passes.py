"""Trying a model on real samples, so that its faults show before anything is trained."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mpifed.data.federation import Federation
from mpifed.errors import BadInput, blamed_on
from mpifed.models.caller import Calling
from mpifed.models.model import Model
from mpifed.models.tasks.base import Task
from mpifed.models.tasks.loss_functions import mse
from mpifed.models.trials.loss import refuse_broadcasting, refuse_summing
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_SAMPLES = 3


class Pass(NamedTuple):
    outputs: Tensor
    loss: Tensor
    gradient_norms: Tensor


@torch.no_grad()
def find_input_dtype(module: nn.Module, calling: Calling, federation: Federation, device: torch.device) -> torch.dtype:
    """Whole numbers go in as tokens if the model cannot take them as floats."""
    corpus, rows, shape = federation.corpus, first_rows(federation), calling.input_shape(federation.input_shape)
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
    """Take one step on a few samples. It also settles the forms that the user's loss and metrics take."""
    targets = targets_of(model, federation, first_rows(federation))
    outputs = training_pass(model, federation, first_rows(federation), settles_targets=True).outputs
    metrics = model.task.metrics
    paired = model.task.paired(outputs, targets)
    model.streamed_metrics = frozenset(name for name in metrics if _gives_a_sum_and_a_count(metrics[name], *paired))
    if model.task.loss is not type(model.task).usual_loss:
        refuse_broadcasting(model.task, outputs, federation.corpus.y, federation.train.rows)
        refuse_summing(model.task, outputs, targets)


def saved_for_backward(model: Model, federation: Federation) -> float:
    """The bytes that autograd keeps for each sample, and half as much again for their gradients."""
    sizes, own = {}, {parameter.untyped_storage().data_ptr() for parameter in model.module.parameters()}

    def noted(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()).data_ptr() not in own:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor

    noting = torch.autograd.graph.saved_tensors_hooks(noted, lambda tensor: tensor)
    # torch.func refuses such hooks.
    with contextlib.suppress(BadInput), model.keeping_attributes(), noting:
        training_pass(model, federation, first_rows(federation))
    return 1.5 * sum(sizes.values()) / _SAMPLES


def first_rows(federation: Federation) -> Array:
    return np.resize(federation.train.rows[:_SAMPLES], _SAMPLES)


def _inputs(federation: Federation, rows: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    mean, deviation = federation.standardization
    return torch.as_tensor((federation.corpus.x[rows] * federation.corpus.scale - mean) / deviation).to(device, dtype)


def targets_of(model: Model, federation: Federation, rows: Array) -> Tensor:
    return torch.as_tensor(federation.corpus.y[rows], device=model.device)


@torch.no_grad()
def evaluation_pass(model: Model, federation: Federation, rows: Array, seed: int = 0) -> Tensor:
    with blamed_on(f"The model fails on a batch of {len(rows)} in evaluation", "Check it."), seeded_globally(seed):
        return model.outputs(_inputs(federation, rows, model.input_dtype, model.device), training=False).clone()


def training_pass(
    model: Model, federation: Federation, rows: Array, seed: int = 0, settles_targets: bool = False
) -> Pass:
    targets = targets_of(model, federation, rows)
    cure = f"Check it and its loss.{model.task.hint()}"
    with blamed_on("The model fails in a training step", cure), seeded_globally(seed), torch.enable_grad():
        outputs = model.outputs(_inputs(federation, rows, model.input_dtype, model.device), training=True)
        _check_shape(tuple(outputs.shape), model.task, len(rows))
        if settles_targets and _takes_flat_targets(model.task, outputs, targets):
            model.task = replace(model.task, target_shape=())
        loss = model.task.mean_loss(outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise BadInput("model.loss should return a tensor with one number. Return the batch's mean.")
        gradients = torch.autograd.grad(loss, model.parameters, allow_unused=True)
    norms = [loss.new_zeros(()) if gradient is None else gradient.norm() for gradient in gradients]
    return Pass(outputs.detach().clone(), loss.detach(), torch.stack(norms).detach())


def _check_shape(shape: tuple[int, ...], task: Task, samples: int) -> None:
    if shape != (wanted := task.wanted_shape(shape, samples)):
        raise BadInput(
            f"The model gives outputs of shape {shape} for {samples} samples, but the data "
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
