"""Digests of all that a run depends on besides its settings."""

import contextlib
import hashlib
import inspect
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from mpifed.experiment.keys import flatten, is_reference
from mpifed.experiment.passed import digest_of
from mpifed.experiment.schema import Experiment
from mpifed.models.layout import Role
from mpifed.models.warm_start.weights import starting_file
from mpifed.resuming.passed_code import PassedCode
from mpifed.rounds.setup import Setup
from mpifed.user_code.references import files_of, lent, resolve
from mpifed.user_code.source_code import digest_of_file

CODE = "code"
_DIGITS = 16


@dataclass(frozen=True)
class Fingerprints:
    """Each is named as a message would name it. One that a checkpoint lacks is not compared."""

    inputs: dict[str, str | None]
    """A change in any but `CODE` makes it another run."""
    sources: dict[str, str]
    """Of the user's modules and functions, byte for byte. Like `CODE`, they serve where a trace records no `code`."""
    code: dict[str, str]
    """Of the user's files, functions and variables that the run uses, without comments and layout."""


def take_fingerprints(setup: Setup) -> Fingerprints:
    experiment, federation, model = setup.experiment, setup.federation, setup.model
    shapes = [(key, list(value.shape)) for key, value in model.tensors(setup.initial, Role.SHARED).items()]
    constants = model.tensors(setup.initial, Role.CONSTANT).values()
    settings = flatten(experiment.model_dump())
    references = [value.rpartition(":")[0] for key, value in settings.items() if is_reference(key) and ":" in value]
    inputs = {
        "the data": None if experiment.data.is_generated else federation.corpus.digest,
        "the data's split": federation.split_digest(),
        "the model's layout": _digest([json.dumps([shapes, model.layout.size]).encode()]),
        "model.init": experiment.model.init and _file_digest(starting_file(experiment.model.init)),
        **{key: settings[key] and _file_digest(settings[key]) for key in ("clock.devices", "clock.availability")},
        "the model's frozen part": _digest(tensor.cpu().contiguous().numpy().data for tensor in constants),
        CODE: _code_digest(setup, references),
    }
    files, passed = _users_code(settings)
    modules = {f"the module {name}": _file_digest(file) for file, name in files.items() if not name.startswith("_")}
    sources = modules | _interactive_functions(setup) if references else {}
    return Fingerprints(inputs, sources, _by_name(files, passed))


def code_digests(experiment: Experiment) -> dict[str, str]:
    """As in `Fingerprints.code`, of the parts that decide a saved model's scores."""
    return _by_name(*_users_code(flatten(experiment.model_dump(include={"seed", "model", "algorithm"}))))


def _users_code(settings: Mapping[str, Any]) -> tuple[dict[Path, str], PassedCode]:
    """The first collection finds the functions, which tell the second what they read."""
    _, everything = _collected(settings, PassedCode(settings["seed"]))
    return _collected(settings, PassedCode(settings["seed"], everything.found))


def _collected(settings: Mapping[str, Any], passed: PassedCode) -> tuple[dict[Path, str], PassedCode]:
    """A factory of data is left out, since the data that it gives has a digest."""
    files: dict[Path, str] = {}
    for key, value in settings.items():
        if key == "data.factory" or key.startswith("data.args."):
            continue
        counts_weights = key != "model.factory" and not key.startswith("model.args.")
        if is_reference(key) and (value in lent() or value.startswith("__main__:")):
            passed.add(key, resolve(value), counts_weights)
        elif is_reference(key) and ":" in value:
            files |= files_of(value)
        elif ".args." in key and not _is_plain(value):
            passed.add(key, value, counts_weights)
    return files | passed.files, passed


def _is_plain(value: object) -> bool:
    """Whether the settings that a run stores say all about it."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | PurePath | None) or hasattr(value, "tolist")


def _by_name(files: Mapping[Path, str], passed: PassedCode) -> dict[str, str]:
    """A file goes by its name without its folder, so that it may be moved."""
    digests = {name: {_digest([repr(one).encode()]) for one in part} for name, part in passed.parts.items()}
    for file in files:
        name = f"{file.parent.name}/{file.name}" if file.stem == "__init__" else file.name
        digests.setdefault(name, set()).add(digest_of_file(file))
    return {name: _digest(digest.encode() for digest in sorted(some))[:_DIGITS] for name, some in digests.items()}


def _code_digest(setup: Setup, references: list[str]) -> str:
    files = [name if name.endswith(".py") else getattr(sys.modules.get(name), "__file__", None) for name in references]
    code = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    if setup.experiment.model.is_user_code:  # a factory passed from Python may differ within one file
        code += [type(layer).__name__.encode() for layer in setup.model.module.modules()]
    return _digest(code)


def _interactive_functions(setup: Setup) -> dict[str, str]:
    """What a notebook defines has no file."""
    passed = [one.func if isinstance(one, partial) else one for one in lent().values()]
    owners = [
        *passed,
        *map(type, passed),
        type(setup.runner.algorithm),
        *set(map(type, setup.model.module.modules())),
    ]
    functions = [member for owner in owners for member in (vars(owner).values() if inspect.isclass(owner) else [owner])]
    found = {f"what {name} holds": digest_of(_captured(one)) for name, one in lent().items()}
    for function in filter(inspect.isfunction, functions):
        if function.__module__ == "__main__":
            with contextlib.suppress(OSError):
                found[function.__qualname__] = _digest([inspect.getsource(function).encode()])
    return found


def _captured(one: Any) -> list[Any]:
    """The values that are bound into a function, and that its source does not show."""
    if isinstance(one, partial):
        return [one.args]
    cells = [*inspect.getclosurevars(one).nonlocals.values()] if inspect.isfunction(one) else []
    return [cells, getattr(one, "__defaults__", None), getattr(one, "__kwdefaults__", None)]


def _file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(contents: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()
