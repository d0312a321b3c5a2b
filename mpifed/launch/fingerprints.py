"""Digests of all that a run depends on besides its settings."""

import contextlib
import hashlib
import inspect
import json
import site
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mpifed.experiment.keys import flatten, is_reference
from mpifed.experiment.passed import digest_of
from mpifed.files.references import lent
from mpifed.models.layout import Role
from mpifed.models.starting_weights import starting_file
from mpifed.rounds.problem import Problem

CODE = "code"


@dataclass(frozen=True)
class Fingerprints:
    """Each is named as a message would name it. One that a checkpoint lacks is not compared."""

    inputs: dict[str, str | None]
    """A change in any but `CODE` makes it another run."""
    sources: dict[str, str]
    """Of the user's modules and functions."""


def take_fingerprints(problem: Problem) -> Fingerprints:
    experiment, federation, model = problem.experiment, problem.federation, problem.model
    shapes = [(key, list(value.shape)) for key, value in model.tensors(problem.initial, Role.SHARED).items()]
    constants = model.tensors(problem.initial, Role.CONSTANT).values()
    settings = flatten(experiment.model_dump())
    references = [value.rpartition(":")[0] for key, value in settings.items() if is_reference(key) and ":" in value]
    inputs = {
        "the data": None if experiment.data.is_generated else federation.corpus.digest,
        "the data's split": federation.split_digest(),
        "the model's layout": _digest([json.dumps([shapes, model.layout.size]).encode()]),
        "model.init": experiment.model.init and _file_digest(starting_file(experiment.model.init)),
        **{key: settings[key] and _file_digest(settings[key]) for key in ("clock.devices", "clock.availability")},
        "the model's frozen part": _digest(tensor.cpu().contiguous().numpy().data for tensor in constants),
        CODE: _code_digest(problem, references),
    }
    return Fingerprints(inputs, _imported_modules() | _interactive_functions(problem) if references else {})


def _code_digest(problem: Problem, references: list[str]) -> str:
    files = [name if name.endswith(".py") else getattr(sys.modules.get(name), "__file__", None) for name in references]
    code = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    if problem.experiment.model.kind == "python":  # a factory passed from Python may differ within one file
        code += [type(layer).__name__.encode() for layer in problem.model.module.modules()]
    return _digest(code)


def _imported_modules() -> dict[str, str]:
    """All that were not installed, which are those that the user may edit."""
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    libraries.append(str(Path(__file__).parents[1]))
    found = {}
    for name, module in sys.modules.copy().items():
        # A lazy module would load at a plain look.
        file: Any = type(module).__dictoffset__ and object.__getattribute__(module, "__dict__").get("__file__")
        is_own = isinstance(file, str) and file.endswith(".py") and not file.startswith(tuple(libraries))
        if is_own and not name.startswith("_") and Path(file).is_file():
            found[f"the module {name}"] = _file_digest(file)
    return found


def _interactive_functions(problem: Problem) -> dict[str, str]:
    """What a notebook defines has no file."""
    passed = [one.func if isinstance(one, partial) else one for one in lent().values()]
    owners = [
        *passed,
        *map(type, passed),
        type(problem.runner.algorithm),
        *set(map(type, problem.model.module.modules())),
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
