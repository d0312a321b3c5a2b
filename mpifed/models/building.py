"""Making the experiment's model: build its module, give it its starting weights, and try it on real samples."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import nn

from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation
from mpifed.errors import BadInput, blamed_on, fitting_in_memory, in_bytes
from mpifed.experiment import registry
from mpifed.experiment.model import ModelSettings
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.batch_norm import forget_statistics, make_static, tolerate_single_samples
from mpifed.models.caller import Caller, InputField
from mpifed.models.layout import Layout
from mpifed.models.model import BatchSizes, Model
from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.personal import last_layer, matching
from mpifed.models.tasks.base import Task
from mpifed.models.tasks.choice import make_task
from mpifed.models.tasks.next_tokens import has_next_token_targets
from mpifed.models.tasks.quadratics import make_quadratic_task
from mpifed.models.trials.causality import refuse_looking_ahead
from mpifed.models.trials.input_dtype import find_input_dtype
from mpifed.models.trials.privacy import (
    refuse_shared_writes,
    refuse_traces_of_samples,
    shared_contents,
    with_other_samples,
)
from mpifed.models.trials.rewinding import AttributesAsBuilt, outline, undoing_writes
from mpifed.models.trials.seed_dependence import SeedDependence, build_with_two_seeds
from mpifed.models.trials.state import with_state_found
from mpifed.models.trials.tensors import refuse_shared_memory, refuse_untrainable_tensors
from mpifed.models.warm_start.weights import (
    load_starting_weights,
    refuse_other_random_base,
    refuse_unmeasured_statistics,
)
from mpifed.randomness import Purpose, derive, seeded_globally

log = logging.getLogger(__name__)
_LONGEST_USUAL_CHUNK = 1024
"""The most samples that are evaluated at once, unless `run.eval_batch_size` says otherwise."""


def build_model(experiment: Experiment, federation: Federation, device: torch.device) -> Model:
    """Return the model at its starting weights, or raise BadInput if it cannot be trained soundly on this data."""
    model, may_hold_samples = _build_and_try(experiment, federation, device)
    if may_hold_samples:
        twin, _ = _build_and_try(experiment, with_other_samples(federation), device)
        refuse_traces_of_samples(model, twin, federation)

    if experiment.model.init:
        refuse_other_random_base(model, experiment.model.init, experiment.seed)
        if not model.static:
            refuse_unmeasured_statistics(experiment.model.init)
    _warn_if_mostly_frozen(model.layout)
    return model


def _build_and_try(experiment: Experiment, federation: Federation, device: torch.device) -> tuple[Model, bool]:
    """Return the model, and whether it is private and keeps something from its trials that could not be undone."""
    settings = experiment.model
    dtype = getattr(torch, experiment.run.dtype)
    task = _make_task(experiment, federation)
    caller = Caller(_input_fields(settings, federation.corpus), dtype)
    runs_user_code = settings.is_user_code or settings.has_users_loss
    hides_samples = runs_user_code and experiment.privacy.clip_norm is not None

    # A lazy layer draws its weights in the first trial, so the seed must cover the trials too.
    with seeded_globally(derive(experiment.seed, Purpose.MODEL)):
        module, seed_dependence = _build_module(settings, task, federation, caller, experiment.seed)
        _prepare(module, task, device, dtype)
        static = make_static(module) if settings.static_norm else frozenset()
        as_built = AttributesAsBuilt(module, task.loss)
        before_trials = outline(module, task.loss) if hides_samples else None
        shared_before_trials = shared_contents(module, task.loss) if hides_samples else {}

        with _trying(module, hides_samples):
            input_dtype = find_input_dtype(module, caller, federation, device)

        set_by_init: frozenset[str] = frozenset()
        if settings.init:
            set_by_init = load_starting_weights(module, settings.init, settings.send)
            as_built.take_in_extra_state()
        if static:
            forget_statistics(module)
        refuse_untrainable_tensors(module)

        model = Model(
            module,
            task,
            dtype,
            input_dtype,
            device,
            send=settings.send,
            personal=_personal_tensors(experiment, module),
            static=static,
            caller=caller,
            autocasts=experiment.run.precision == "bfloat16",
            batch_sizes=_batch_sizes(experiment, federation),
            may_keep_state=settings.may_keep_state or runs_user_code,
            random_frozen=seed_dependence.frozen,
            set_by_init=set_by_init,
        )
        if not model.layout.shared_parameters:
            raise BadInput("Every trained layer is personal. Narrow model.personal, or use algorithm.kind = local.")

        with _trying(module, hides_samples):
            model = with_state_found(model, federation, as_built, seed_dependence, runs_user_code)
            refuse_looking_ahead(model, federation, experiment.data.given_classes)

    if hides_samples:
        refuse_shared_writes(shared_before_trials, module, task.loss)
    return model, hides_samples and outline(module, task.loss) != before_trials


def _make_task(experiment: Experiment, federation: Federation) -> Task:
    if experiment.task == "quadratic":
        return make_quadratic_task(federation, experiment.local.weight_decay)
    return make_task(experiment.model, federation)


def _input_fields(settings: ModelSettings, corpus: Corpus) -> Sequence[InputField]:
    """Return the inputs that the module is called with. With none, it gets each sample as it is stored."""
    if settings.is_user_code:
        return corpus.fields
    if len(corpus.fields) == 1:  # a built-in network takes a single input whatever its name
        _, shape, kind = corpus.fields[0]
        return [("0", shape, kind if settings.takes_tokens else "f")]
    # A network for numbers takes several inputs side by side.
    return corpus.fields if settings.takes_tokens else ()


def _build_module(
    settings: ModelSettings, task: Task, federation: Federation, caller: Caller, seed: int
) -> tuple[nn.Module, SeedDependence]:
    """Return the module, and what of it an export would lack because a user's factory drew it at random."""
    own_module = task.own_module()
    if own_module is not None:
        return own_module, SeedDependence()

    architecture: Architecture = registry.part("model", settings.kind)(settings)
    spec = _network_spec(settings, federation, caller)

    def build() -> nn.Module:
        subject = f"Cannot build the model for inputs of shape {spec.input_shape} and {spec.outputs} outputs"
        with blamed_on(subject, "Check [model]."):
            return architecture.build(spec)

    if settings.is_user_code:
        return build_with_two_seeds(build, seed, settings.send)
    return build(), SeedDependence()


def _network_spec(settings: ModelSettings, federation: Federation, caller: Caller) -> NetworkSpec:
    corpus = federation.corpus
    if "tokens" in corpus.encoding and not (settings.takes_tokens or settings.is_user_code):
        raise BadInput(f"The inputs are text, which {settings.kind} cannot read. Use model.kind = lstm or huggingface.")
    input_shape = caller.input_shape(federation.input_shape)
    if len(caller.fields) == 1 and not settings.is_user_code:
        (input_shape,) = input_shape
    return NetworkSpec(input_shape, corpus.outputs, corpus, caller.dtype, has_next_token_targets(federation))


def _prepare(module: nn.Module, task: Task, device: torch.device, dtype: torch.dtype) -> None:
    """Move the module, and a loss that is one, to the run's device and type, and let it take a batch of one."""
    refuse_shared_memory(module)  # a move would part such parameters unnoticed
    with fitting_in_memory("The model", "Choose a smaller one in [model], or another run.device."):
        module.to(device, dtype)
        if isinstance(task.loss, nn.Module):
            task.loss.to(device, dtype)
    tolerate_single_samples(module)


def _trying(module: nn.Module, hides_samples: bool) -> AbstractContextManager[None]:
    """Return the context of a trial. Under privacy, none of its samples may shape the starting model."""
    return undoing_writes(module) if hides_samples else nullcontext()


def _personal_tensors(experiment: Experiment, module: nn.Module) -> frozenset[str]:
    personal = matching(module, experiment.model.personal, "model.personal")
    if not personal and experiment.has(Trait.PERSONAL_LAYERS):
        return last_layer(module)  # the algorithm needs some, and the model names none
    return personal


def _batch_sizes(experiment: Experiment, federation: Federation) -> BatchSizes:
    """Return every size of batch that this run can meet."""
    client_sizes = np.unique(federation.train.sizes)
    if experiment.has(Trait.GROWS_BATCHES):
        training = set(range(1, int(client_sizes[-1]) + 1))
    else:
        full_batches = np.minimum(client_sizes, experiment.local.batch_size)
        last_batches = client_sizes % experiment.local.batch_size
        training = {*full_batches.tolist(), *last_batches.tolist()} - {0}
    longest_chunk = min(experiment.run.eval_batch_size or _LONGEST_USUAL_CHUNK, len(federation.corpus.y))
    return BatchSizes(sorted(training), range(1, longest_chunk + 1))


def _warn_if_mostly_frozen(layout: Layout) -> None:
    if 2 * layout.frozen_bytes_sent > layout.sent_bytes:
        log.warning(
            f"Each transfer is charged {in_bytes(layout.sent_bytes)}, of which {in_bytes(layout.frozen_bytes_sent)} "
            'are frozen parameters. If clients have those from the start, set model.send = "trainable".'
        )
