"""Making a run's experiment and data again from its checkpoint, and checking that they are still what it had."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mpifed.data.corpus import Corpus
from mpifed.data.recipe import Learned
from mpifed.errors import BadInput
from mpifed.experiment.loading import Draft
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.parallel.world import World
from mpifed.resuming.fingerprints import take_fingerprints
from mpifed.rounds.setup import Setup
from mpifed.rounds.shared_data import shared_corpus
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header
from mpifed.storage.reading import read_header

# The names of fingerprints
DATA = "the data"
SPLIT = "the data's split"
MODEL = ("the model's layout", "the model's frozen part")

_ON_ANY_DEVICE = {"run": {"device": "auto", "cuda_aware": False}}


def stored_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the run's settings, with defaults for the keys that its release did not have yet."""
    return with_defaults(checkpoint.decoded("config"))


def stored_experiment(checkpoint: Checkpoint, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """Return the run's experiment, on whatever device this machine has."""
    draft = Draft()
    for layer in (stored_config(checkpoint), _ON_ANY_DEVICE, overrides or {}):
        draft.apply(layer, Path.cwd())
    return draft.finish()


def header_beside(checkpoint: Checkpoint) -> Header | None:
    """Return the header of the run's trace, or None if the checkpoint was copied without it."""
    trace = checkpoint.path.with_name(TRACE)
    return read_header(trace) if trace.exists() else None


def load_corpus(experiment: Experiment, learned: Learned | None = None) -> Corpus:
    """Return the experiment's data, read by this process alone."""
    _, corpus = shared_corpus(experiment, World(), nullcontext, {}, learned)
    return corpus


def refuse_changed_inputs(setup: Setup, checkpoint: Checkpoint, names: Iterable[str]) -> None:
    """Raise BadInput if one of the named fingerprints is not the run's. One that the run did not take may be any."""
    stored = checkpoint.decoded("fingerprints")
    now = take_fingerprints(setup).inputs
    for name in names:
        if name in stored and stored[name] != now[name]:
            raise BadInput(f"Since {checkpoint.path} was written, {name} has changed. Restore it.")
