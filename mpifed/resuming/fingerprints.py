"""Digests of all that a run depends on besides its settings."""

import json
from dataclasses import dataclass, replace

from mpifed.experiment.keys import NAME_OR_FILE_KEYS, flatten, names_a_file
from mpifed.experiment.schema import Experiment
from mpifed.models.layout import Role
from mpifed.models.warm_start.weights import starting_file
from mpifed.resuming.digests import sha256_of, sha256_of_file
from mpifed.resuming.used_code import find_used_code, is_passed
from mpifed.resuming.verbatim_code import digest_of_referenced_files, digests_of_sources
from mpifed.rounds.setup import Setup
from mpifed.user_code.references import files_of

CODE = "code"
"""The entry of `Fingerprints.inputs` that stands for the user's files."""


@dataclass(frozen=True)
class Fingerprints:
    """A run's digests, each under the name that a message gives it. One that a checkpoint lacks is not compared."""

    inputs: dict[str, str | None]
    """The digests of the data, the model and the files of settings. A change in any but `CODE` makes it another run."""
    sources: dict[str, str]
    """The digests of the user's code, byte for byte. With `CODE`, they serve where a trace records no `code`."""
    code: dict[str, str]
    """The digests of the user's files, functions and variables that the run uses, without comments and layout."""


def take_fingerprints(setup: Setup) -> Fingerprints:
    """Return the digests of a run's inputs and of the user's code."""
    settings = flatten(setup.experiment.model_dump())
    module = setup.model.module
    inputs = _input_digests(setup) | {CODE: digest_of_referenced_files(settings, module)}
    inputs |= {key: sha256_of_file(settings[key]) for key in NAME_OR_FILE_KEYS if names_a_file(key, settings.get(key))}
    used_code = find_used_code(settings)
    factory = setup.experiment.data.factory_reference
    if "redrawn" in setup.federation.corpus.encoding and not is_passed(factory):
        # The data's digest is of one draw, which a small change to a random transform may leave as it is.
        used_code = replace(used_code, files=used_code.files | files_of(factory))
    used_classes = [type(setup.runner.algorithm), *set(map(type, module.modules()))]
    sources = digests_of_sources(settings, used_code.files, used_classes)
    return Fingerprints(inputs, sources, used_code.digests())


def code_digests(experiment: Experiment) -> dict[str, str]:
    """Return the entries of `Fingerprints.code` for the sections that decide a saved model's scores."""
    settings = flatten(experiment.model_dump(include={"seed", "model", "algorithm"}))
    return find_used_code(settings).digests()


def _input_digests(setup: Setup) -> dict[str, str | None]:
    experiment = setup.experiment
    model = setup.model
    shared = model.tensors(setup.initial, Role.SHARED)
    shapes = [(key, list(tensor.shape)) for key, tensor in shared.items()]
    frozen = model.tensors(setup.initial, Role.CONSTANT).values()
    return {
        "the data": None if experiment.data.is_generated else setup.federation.corpus.digest,
        "the data's split": setup.federation.split_digest(),
        "the model's layout": sha256_of([json.dumps([shapes, model.layout.size]).encode()]),
        "model.init": experiment.model.init and sha256_of_file(starting_file(experiment.model.init)),
        "clock.devices": experiment.clock.devices and sha256_of_file(experiment.clock.devices),
        "clock.availability": experiment.clock.availability and sha256_of_file(experiment.clock.availability),
        "the model's frozen part": sha256_of(tensor.cpu().contiguous().numpy().data for tensor in frozen),
    }
