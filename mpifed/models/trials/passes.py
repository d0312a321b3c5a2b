"""Single passes of a model over a few training samples, in which any failure is reported as bad input."""

import contextlib
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.errors import BadInput, blamed_on
from mpifed.models.model import Model
from mpifed.models.tasks.base import Task
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_TRIAL_SAMPLES = 3


class TrainingResults(NamedTuple):
    """What a forward and a backward pass give."""

    outputs: Tensor
    loss: Tensor
    gradient_norms: Tensor
    """One for each trainable parameter."""


def first_rows(federation: Federation) -> Array:
    """Return the rows of the trials' usual batch. They repeat if the data has too few."""
    return np.resize(federation.train.rows[:_TRIAL_SAMPLES], _TRIAL_SAMPLES)


def as_inputs(federation: Federation, samples: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return stored samples as the model gets them: scaled and standardized."""
    mean, deviation = federation.standardization
    standardized = (samples * federation.corpus.scale - mean) / deviation
    return torch.as_tensor(standardized).to(device, dtype)


def targets_of(model: Model, federation: Federation, rows: Array) -> Tensor:
    return torch.as_tensor(federation.corpus.y[rows], device=model.device)


@torch.no_grad()
def evaluation_pass(model: Model, federation: Federation, rows: Array, seed: int = 0) -> Tensor:
    """Return the outputs for those rows, in evaluation mode."""
    with blamed_on(f"The model fails on a batch of {len(rows)} in evaluation", "Check it."), seeded_globally(seed):
        return _outputs(model, federation, rows, training=False).clone()


def training_pass(
    model: Model, federation: Federation, rows: Array, seed: int = 0, *, settles_target_shape: bool = False
) -> TrainingResults:
    """Compute the loss on those rows and its gradient, without taking a step.

    With `settles_target_shape`, the model's task first learns whether the user's loss takes its targets flat.
    """
    targets = targets_of(model, federation, rows)
    cure = f"Check it and its loss.{model.task.hint()}"
    with blamed_on("The model fails in a training step", cure), seeded_globally(seed), torch.enable_grad():
        outputs = _outputs(model, federation, rows, training=True)
        _check_output_shape(tuple(outputs.shape), model.task, len(rows))
        if settles_target_shape and _takes_flat_targets(model.task, outputs, targets):
            model.task = replace(model.task, target_shape=())
        loss = model.task.mean_loss(outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise BadInput("model.loss should return a tensor with one number. Return the batch's mean.")
        gradients = torch.autograd.grad(loss, model.parameters, allow_unused=True)
    norms = [loss.new_zeros(()) if gradient is None else gradient.norm() for gradient in gradients]
    return TrainingResults(outputs.detach().clone(), loss.detach(), torch.stack(norms).detach())


def saved_for_backward(model: Model, federation: Federation) -> float:
    """Return the bytes that autograd keeps for each sample, and half as much again for their gradients."""
    parameter_addresses = {parameter.untyped_storage().data_ptr() for parameter in model.module.parameters()}
    bytes_by_address = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in parameter_addresses:
                bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor

    noting = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    # A model that uses torch.func fails under such hooks, and then only what came before is counted.
    with contextlib.suppress(BadInput), model.keeping_attributes(), noting:
        training_pass(model, federation, first_rows(federation))
    return 1.5 * sum(bytes_by_address.values()) / _TRIAL_SAMPLES


def _outputs(model: Model, federation: Federation, rows: Array, training: bool) -> Tensor:
    inputs = as_inputs(federation, federation.corpus.x[rows], model.input_dtype, model.device)
    return model.outputs(inputs, training)


def _check_output_shape(shape: tuple[int, ...], task: Task, samples: int) -> None:
    wanted = task.wanted_shape(shape, samples)
    if shape != wanted:
        raise BadInput(
            f"The model gives outputs of shape {shape} for {samples} samples, but the data "
            f"has {task.describe_targets()}. Make it return {wanted}.{task.hint()}"
        )


def _takes_flat_targets(task: Task, outputs: Tensor, targets: Tensor) -> bool:
    """Say whether the loss works, with no warning, on a row of targets a sample. If not, it needs their own shape."""
    if not task.may_take_flat_targets:
        return False
    with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):
        return task.loss(outputs, targets.to(outputs.dtype)).numel() == 1
    return False
