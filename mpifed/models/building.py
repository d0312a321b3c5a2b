"""Making the experiment's model, and trying it on real samples before anything is trained."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mpifed.data.federation import Federation
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment import data as settings
from mpifed.experiment.schema import Experiment
from mpifed.files.references import resolve
from mpifed.files.text import existing
from mpifed.models import losses, networks
from mpifed.models.batch_norm import tolerate_single_samples
from mpifed.models.model import Model
from mpifed.randomness import Purpose, derive, seeded_globally

log = logging.getLogger(__name__)
_TRIAL_SAMPLES = 3


def build_model(
    experiment: Experiment, federation: Federation, device: torch.device, factory: Callable[..., Any] | None = None
) -> Model:
    spec, dtype = experiment.model, getattr(torch, experiment.run.dtype)
    if experiment.data.kind == "quadratic":
        loss: Callable[..., Any] = losses.half_squared_distance
    else:
        loss = resolve(spec.loss) if ":" in spec.loss else getattr(losses, spec.loss)
    if isinstance(loss, type):
        raise BadInput(f"model.loss is the class {loss.__name__}. Name a function, or an instance of it in your file.")
    metrics = {name: resolve(reference) for name, reference in spec.metrics.items()}
    if metrics and not (len(federation.test.rows) or len(federation.common_test)):
        raise BadInput("model.metrics needs test samples, and there are none. Set partition.test_fraction.")
    with seeded_globally(derive(experiment.seed, Purpose.MODEL)):
        module = _module(experiment, federation, factory)
        _refuse_shared_memory(module)
        for part in (module, loss):
            if isinstance(part, nn.Module):
                part.to(device, dtype)
        tolerate_single_samples(module)
        input_dtype = _input_dtype(module, federation, dtype, device)  # its forward pass also shapes lazy layers
        if spec.init:
            _load(module, spec.init)
        _check_tensors(module)
        model = Model(module, loss, dtype, input_dtype, metrics, device)
        _try_training(model, federation)
    return model


def _module(experiment: Experiment, federation: Federation, factory: Callable[..., Any] | None) -> nn.Module:
    spec, shape, outputs = experiment.model, federation.corpus.x.shape[1:], federation.outputs
    make: Callable[..., Any]
    match spec:
        case _ if experiment.data.kind == "quadratic":
            return networks.Point(outputs)
        case settings.Linear():
            return networks.Linear(prod(shape), outputs)
        case settings.Mlp():
            make = partial(networks.mlp, hidden=spec.hidden)
        case settings.Convolutional():
            make = getattr(networks, spec.kind)
        case settings.Torchvision():
            make = partial(networks.from_torchvision, name=spec.name, args=spec.args)
        case settings.UserModel():
            make = partial(factory or resolve(spec.factory), **spec.args)
    with blamed_on(f"Cannot build the model for inputs of shape {shape} and {outputs} outputs", "Check [model]."):
        module = make(shape, outputs)
    if not isinstance(module, nn.Module):
        raise BadInput(f"The model factory returned a {type(module).__name__}. Return a torch.nn.Module.")
    return module


def _inputs(federation: Federation, rows: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    mean, deviation = federation.moments
    return torch.as_tensor((federation.corpus.x[rows] * federation.corpus.scale - mean) / deviation).to(device, dtype)


@torch.no_grad()
def _input_dtype(module: nn.Module, federation: Federation, dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Whole numbers go in as tokens if the model cannot take them as floats."""
    corpus, rows = federation.corpus, np.resize(federation.train.rows[:_TRIAL_SAMPLES], _TRIAL_SAMPLES)
    module.eval()
    with blamed_on(f"The model fails on samples of shape {corpus.x.shape[1:]}", "Make the two fit."):
        try:
            module(_inputs(federation, rows, dtype, device))
        except Exception:
            if not corpus.whole or corpus.scale != 1 or federation.normalize != "none":
                raise
            extremes = np.array([corpus.x.argmin(), corpus.x.argmax()]) // corpus.x[0].size
            module(_inputs(federation, np.r_[rows, extremes], torch.int64, device))
            return torch.int64
    return dtype


def _load(module: nn.Module, file: str) -> None:
    with blamed_on(f"Cannot read model.init, {file}", "Save it with torch.save(model.state_dict(), FILE)."):
        state = torch.load(existing(file), map_location="cpu", weights_only=True)
    with blamed_on(f"model.init, {file}, does not fit the model", "Use this model's own state dict."):
        module.load_state_dict(state)


def _refuse_shared_memory(module: nn.Module) -> None:
    """Two parameters over the same memory would come untied as soon as a client trains."""
    names: dict[int, str] = {}
    for name, parameter in module.named_parameters():
        if (
            not nn.parameter.is_lazy(parameter)
            and parameter.numel()
            and names.setdefault(parameter.data_ptr(), name) != name
        ):
            raise BadInput(
                f"The model's {name} and {names[parameter.data_ptr()]} are two parameters over the same memory. "
                "Use one Parameter in both places, as in functional.linear(x, encoder.weight.T)."
            )


def _check_tensors(module: nn.Module) -> None:
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise BadInput("The model has no trainable parameters. Unfreeze some.")
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if tensor.is_complex():
            raise BadInput(f"The model's {name} is complex. Store it with torch.view_as_real.")
        if tensor.requires_grad and not tensor.isfinite().all():
            raise BadInput(f"The model's {name} starts with values that are not finite. Check how it is set.")


def _try_training(model: Model, federation: Federation) -> None:
    rows = np.resize(federation.train.rows[:_TRIAL_SAMPLES], _TRIAL_SAMPLES)
    targets = torch.as_tensor(federation.corpus.y[rows], device=model.device)
    targets = targets if federation.corpus.classes else targets.to(model.dtype)
    buffers = model.read_buffers()
    cure = f"Check it and its loss.{_hint_about_task(model, federation)}"
    with blamed_on("The model fails in a training step", cure), torch.enable_grad():
        outputs = model.module.train()(_inputs(federation, rows, model.input_dtype, model.device))
        _check_outputs(outputs, model, federation)
        targets = losses.fitted(targets, outputs)
        loss = model.loss(outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise BadInput("model.loss should return a tensor with one number. Return the batch's mean.")
        torch.autograd.grad(loss, model.parameters, allow_unused=True)
    model.write_buffers(buffers)
    if not _is_a_mean(model, outputs.detach(), targets):
        log.warning(
            f"model.loss is not the mean of its samples' losses. If it should be, check that it neither sums nor "
            f"broadcasts: it gets outputs of shape {tuple(outputs.shape)} and targets of {tuple(targets.shape)}."
        )


def _is_a_mean(model: Model, outputs: Tensor, targets: Tensor) -> bool:
    try:
        each = [float(model.loss(outputs[[row]], targets[[row]])) for row in range(len(outputs))]
    except Exception:
        return False
    return bool(np.isclose(np.mean(each), float(model.loss(outputs, targets)), rtol=1e-4, equal_nan=True))


def _check_outputs(outputs: Any, model: Model, federation: Federation) -> None:
    if not isinstance(outputs, Tensor):
        raise BadInput(f"The model returns a {type(outputs).__name__}. Return one tensor, a row a sample.")
    wanted = (_TRIAL_SAMPLES, federation.outputs)
    if federation.corpus.classes:
        fits, what = outputs.shape == wanted, "classes"
    elif model.loss is losses.mse:
        fits, what = wanted in (outputs.shape, (*outputs.shape, 1)), "targets"
    else:
        fits, what = outputs.shape[:1] == wanted[:1], "targets"
    if not fits:
        raise BadInput(
            f"The model gives outputs of shape {tuple(outputs.shape)} for {_TRIAL_SAMPLES} samples, but the data "
            f"has {federation.outputs} {what}. Make it return {wanted}.{_hint_about_task(model, federation)}"
        )


def _hint_about_task(model: Model, federation: Federation) -> str:
    if model.loss is losses.cross_entropy or not federation.corpus.classes:
        return ""
    return ' The labels were read as classes; with model.task = "regression" your loss gets them as floats.'
