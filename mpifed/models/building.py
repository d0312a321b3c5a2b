"""Making the experiment's model."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import torch
from torch import nn

from mpifed.data.federation import Federation
from mpifed.errors import BadInput, blamed_on, in_bytes
from mpifed.experiment.data import Convolutional, Linear, Mlp, ModelSettings, Torchvision, UserModel
from mpifed.experiment.schema import Experiment
from mpifed.files.references import resolve
from mpifed.models import networks
from mpifed.models.batch_norm import tolerate_single_samples
from mpifed.models.model import Model
from mpifed.models.starting_weights import load_starting_weights
from mpifed.models.tasks import make_task
from mpifed.models.trial import find_input_dtype, try_training
from mpifed.randomness import Purpose, derive, seeded_globally

log = logging.getLogger(__name__)


def build_model(
    experiment: Experiment, federation: Federation, device: torch.device, factory: Callable[..., Any] | None = None
) -> Model:
    settings, dtype, task = experiment.model, getattr(torch, experiment.run.dtype), make_task(experiment, federation)
    with seeded_globally(derive(experiment.seed, Purpose.MODEL)):
        module = task.own_module() or _module(settings, federation.input_shape, task.outputs, factory)
        _refuse_shared_memory(module)
        for part in (module, task.loss):
            if isinstance(part, nn.Module):
                part.to(device, dtype)
        tolerate_single_samples(module)
        input_dtype = find_input_dtype(module, federation, dtype, device)  # its forward pass also shapes lazy layers
        if settings.init:
            load_starting_weights(module, settings.init, settings.send)
        _check_tensors(module)
        model = Model(module, task, dtype, input_dtype, device, settings.send)
        try_training(model, federation)
    if 2 * model.layout.frozen_bytes_sent > model.layout.sent_bytes:
        log.warning(
            f"Each transfer is charged {in_bytes(model.layout.sent_bytes)}, of which "
            f"{in_bytes(model.layout.frozen_bytes_sent)} are frozen parameters. If clients have those from the start, "
            'set model.send = "trainable".'
        )
    return model


def _module(
    settings: ModelSettings, shape: tuple[int, ...], outputs: int, factory: Callable[..., Any] | None
) -> nn.Module:
    make: Callable[..., Any]
    match settings:
        case Linear():
            return networks.Linear(prod(shape), outputs)
        case Mlp():
            make = partial(networks.mlp, hidden=settings.hidden)
        case Convolutional():
            make = getattr(networks, settings.kind)
        case Torchvision():
            make = partial(networks.from_torchvision, name=settings.name, args=settings.args)
        case UserModel():
            make = partial(factory or resolve(settings.factory), **settings.args)
    with blamed_on(f"Cannot build the model for inputs of shape {shape} and {outputs} outputs", "Check [model]."):
        module = make(shape, outputs)
    if not isinstance(module, nn.Module):
        raise BadInput(f"The model factory returned a {type(module).__name__}. Return a torch.nn.Module.")
    return module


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
