"""Making the experiment's model."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import torch
from torch import nn

from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation
from mpifed.errors import BadInput, blamed_on, fitting_in_memory, in_bytes
from mpifed.experiment.model import Convolutional, HuggingFace, Linear, Lstm, Mlp, ModelSettings, Torchvision, UserModel
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.batch_norm import tolerate_single_samples
from mpifed.models.caller import Calling
from mpifed.models.model import BatchSizes, Model
from mpifed.models.networks import layers as networks
from mpifed.models.networks import pretrained as huggingface
from mpifed.models.personal import last_layer, matching
from mpifed.models.state.frozen import checksums
from mpifed.models.tasks.base import make_task
from mpifed.models.trials.causality import has_next_token_targets, refuse_looking_ahead
from mpifed.models.trials.hidden_state import Untouched, learning_nothing, tried
from mpifed.models.trials.passes import find_input_dtype
from mpifed.models.trials.seed_dependence import Draws, built_with_draws, check_same_draws
from mpifed.models.warm_start.weights import load_starting_weights, starting_file
from mpifed.randomness import Purpose, derive, seeded_globally
from mpifed.user_code.attributes import Snapshot, changed
from mpifed.user_code.references import resolve

log = logging.getLogger(__name__)
_MOST_TOKENS = 10**7
_LONGEST_USUAL_CHUNK = 1024


def build_model(experiment: Experiment, federation: Federation, device: torch.device) -> Model:
    settings, dtype, task = experiment.model, getattr(torch, experiment.run.dtype), make_task(experiment, federation)
    calling = Calling(_fields(settings, federation.corpus), dtype)
    is_users = isinstance(settings, UserModel) or ":" in settings.loss
    hides_samples = is_users and experiment.privacy.clip_norm is not None
    build = partial(_module, settings, federation, calling)
    with seeded_globally(derive(experiment.seed, Purpose.MODEL)):
        module, draws = task.own_module(), Draws()
        if module is None and isinstance(settings, UserModel):
            module, draws = built_with_draws(build, experiment.seed, settings.send)
        elif module is None:
            module = build()
        _refuse_shared_memory(module)
        for part in (module, task.loss):
            if isinstance(part, nn.Module):
                with fitting_in_memory("The model", "Choose a smaller one in [model], or another run.device."):
                    part.to(device, dtype)
        tolerate_single_samples(module)
        untouched = Untouched(module, task.loss)
        with learning_nothing(module) if hides_samples else nullcontext():
            input_dtype = find_input_dtype(module, calling, federation, device)  # it also shapes lazy layers
        as_built = checksums(module) if settings.init else None
        if settings.init:
            load_starting_weights(module, settings.init, settings.send)
            untouched.take_extra_state()
        _check_tensors(module)
        personal = matching(module, settings.personal, "model.personal")
        if not personal and experiment.has(Trait.PERSONAL_LAYERS):
            personal = last_layer(module)  # the algorithm needs some, and the model names none
        model = Model(
            module,
            task,
            dtype,
            input_dtype,
            device,
            settings.send,
            personal,
            calling,
            autocasts=experiment.run.precision == "bfloat16",
            batch_sizes=_batch_sizes(experiment, federation),
            may_keep_state=is_users or isinstance(settings, HuggingFace),
            random_frozen=draws.frozen,
            set_by_init=_frozen_unlike(as_built, module),
        )
        if not model.layout.shared_parameters:
            raise BadInput("Every trained layer is personal. Narrow model.personal, or use algorithm.kind = local.")
        with learning_nothing(module) if hides_samples else nullcontext():
            model = tried(model, federation, untouched, is_users, draws)
            refuse_looking_ahead(model, federation, experiment.data.given_classes)
    if settings.init:
        check_same_draws(model, starting_file(settings.init), experiment.seed)
    if 2 * model.layout.frozen_bytes_sent > model.layout.sent_bytes:
        log.warning(
            f"Each transfer is charged {in_bytes(model.layout.sent_bytes)}, of which "
            f"{in_bytes(model.layout.frozen_bytes_sent)} are frozen parameters. If clients have those from the start, "
            'set model.send = "trainable".'
        )
    return model


def _frozen_unlike(others: Snapshot | None, module: nn.Module) -> frozenset[str]:
    return frozenset() if others is None else frozenset(changed(others, checksums(module)))


def _batch_sizes(experiment: Experiment, federation: Federation) -> BatchSizes:
    samples = np.unique(federation.train.sizes)
    batch = experiment.local.batch_size
    training = {*np.minimum(samples, batch).tolist(), *(samples % batch).tolist()} - {0}
    if experiment.has(Trait.GROWS_BATCHES):
        training = set(range(1, int(samples[-1]) + 1))
    longest = min(experiment.run.eval_batch_size or _LONGEST_USUAL_CHUNK, len(federation.corpus.y))
    return BatchSizes(sorted(training), range(1, longest + 1))


def _fields(settings: ModelSettings, corpus: Corpus) -> Sequence[tuple[str, Sequence[int], str]]:
    """A built-in model for numbers takes one input whatever its name, and several side by side."""
    if isinstance(settings, UserModel) or (isinstance(settings, Lstm | HuggingFace) and len(corpus.fields) > 1):
        return corpus.fields
    if len(corpus.fields) != 1:
        return ()
    (_, shape, kind), takes_tokens = corpus.fields[0], isinstance(settings, Lstm | HuggingFace)
    return [("0", shape, kind if takes_tokens else "f")]


def _module(settings: ModelSettings, federation: Federation, calling: Calling) -> nn.Module:
    corpus = federation.corpus
    shape, outputs = calling.input_shape(corpus.x.shape[1:]), corpus.outputs
    shape = shape[0] if len(calling.fields) == 1 and not isinstance(settings, UserModel) else shape
    if "tokens" in corpus.encoding and not isinstance(settings, Lstm | HuggingFace | UserModel):
        raise BadInput(f"The inputs are text, which {settings.kind} cannot read. Use model.kind = lstm or huggingface.")
    make: Callable[..., Any]
    match settings:
        case Linear():
            return networks.Linear(prod(shape), outputs)
        case HuggingFace():
            return huggingface.from_hub(settings, corpus, calling.dtype, has_next_token_targets(federation))
        case Lstm():
            return _lstm(settings, corpus)
        case Mlp():
            make = partial(networks.mlp, hidden=settings.hidden)
        case Convolutional():
            make = getattr(networks, settings.kind)
        case Torchvision():
            make = partial(networks.from_torchvision, name=settings.name, args=settings.args)
        case UserModel():
            make = partial(resolve(settings.factory), **settings.args)
    with blamed_on(f"Cannot build the model for inputs of shape {shape} and {outputs} outputs", "Check [model]."):
        module = make(shape, outputs)
    if not isinstance(module, nn.Module):
        raise BadInput(f"The model factory returned a {type(module).__name__}. Return a torch.nn.Module.")
    return module


def _lstm(settings: Lstm, corpus: Corpus) -> nn.Module:
    least, greatest = corpus.span
    if not corpus.all_integers or corpus.x.ndim != 2 or not 0 <= least <= greatest < _MOST_TOKENS:
        raise BadInput(f"lstm needs text, or rows of tokens from 0 to {_MOST_TOKENS:,}. Set data.text.")
    everywhere = corpus.task == "tokens"
    tokens = corpus.encoding.get("tokens") or max(int(greatest) + 1, corpus.outputs * everywhere)
    return networks.Lstm(tokens, [settings.embedding, *settings.hidden], corpus.outputs, corpus.is_padded, everywhere)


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
