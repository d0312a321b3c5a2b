"""Refusing a private model whose start depends on the samples that it was tried on.

What a trial writes into a tensor is undone. A tensor or an attribute that it makes has no earlier value to go back to.
"""

from dataclasses import replace

from torch import nn

from mpifed.data.federation import Federation
from mpifed.errors import BadInput, abridged
from mpifed.models.model import Model
from mpifed.models.trials.locations import find_shared_locations, snapshot_attributes
from mpifed.models.trials.rehearsal import Rehearsal
from mpifed.models.trials.rewinding import Rewinder
from mpifed.user_code import attributes


def with_other_samples(federation: Federation) -> Federation:
    """Return a federation whose rows hold the samples in reverse order, so that each trial meets other ones."""
    corpus = federation.corpus
    return replace(federation, corpus=replace(corpus, x=corpus.x[::-1], y=corpus.y[::-1]))


def shared_contents(module: nn.Module, loss: object) -> attributes.Snapshot:
    """Return what the class variables and globals hold that the user's layers read."""
    locations = find_shared_locations(module, loss)
    return {".".join(map(str, path)): location.content for path, location in locations.items()}


def refuse_shared_writes(before_trials: attributes.Snapshot, module: nn.Module, loss: object) -> None:
    """Raise BadInput if a trial has changed one of those. A twin shares them, so it could not show what they hold."""
    names = attributes.changed(before_trials, shared_contents(module, loss))
    if names:
        raise BadInput(
            f"The model sets {abridged(names, 5)} while it sees samples, which could reveal them without noise. Set "
            "that when the model is built, or keep it in an attribute of the model."
        )


def refuse_traces_of_samples(model: Model, twin: Model, federation: Federation) -> None:
    """Raise BadInput unless the model equals its twin, which was built alike and tried on other samples."""
    if twin.module is model.module:
        raise BadInput(
            "The model sets itself up at its first call, and under privacy a second one must show that it keeps no "
            "samples. Let model.factory build a new module each time."
        )
    names = attributes.changed(_tensors(model), _tensors(twin))
    if not names:
        # An attribute that differs may be a log, so it counts only if the results differ too.
        if _results(model, federation) == _results(twin, federation):
            return
        names = attributes.changed(snapshot_attributes(model), snapshot_attributes(twin))
    raise BadInput(
        f"The model sets {abridged(names, 5) or 'an attribute'} from the first samples that it sees, which would "
        "reveal them without noise. Set that when the model is built, from public data."
    )


def _tensors(model: Model) -> attributes.Snapshot:
    entries = model.module.state_dict() | dict(model.module.named_buffers())
    return {name: attributes.content(entry) for name, entry in entries.items()}


def _results(model: Model, federation: Federation) -> object:
    rehearsal = Rehearsal(model, federation, Rewinder(model))
    with model.keeping_attributes():
        results = rehearsal.results()
    rehearsal.end()
    return attributes.content(results)
