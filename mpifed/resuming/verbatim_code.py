"""Digests of the user's code byte for byte. Runs of release 1.0.0 recorded only these, and are compared by them."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from torch import nn

from mpifed.experiment.keys import is_reference
from mpifed.experiment.passed import digest_of
from mpifed.resuming.digests import sha256_of, sha256_of_file
from mpifed.user_code.references import lent


def digest_of_referenced_files(settings: Mapping[str, Any], module: nn.Module) -> str:
    """Return one digest for all files that flattened settings refer to, and for the layers of a user's model."""
    contents = []
    for source in _referenced_sources(settings):
        file = source if source.endswith(".py") else getattr(sys.modules.get(source), "__file__", None)
        if file and Path(file).is_file():
            contents.append(Path(file).read_bytes())
    if "model.factory" in settings:  # a factory that is passed from Python may differ within one file
        contents += [type(layer).__name__.encode() for layer in module.modules()]
    return sha256_of(contents)


def digests_of_sources(settings: Mapping[str, Any], files: Mapping[Path, str], used: Sequence[type]) -> dict[str, str]:
    """Return a digest for each imported module, each passed object, and each function that a notebook defines.

    Args:
        settings: The experiment, flattened.
        files: The user's files, each with the name of its module.
        used: The classes of the algorithm and of the model's layers.
    """
    if not _referenced_sources(settings):
        return {}
    digests = {}
    for file, module in files.items():
        if not module.startswith("_"):
            digests[f"the module {module}"] = sha256_of_file(file)
    for reference, passed in lent().items():
        digests[f"what {reference} holds"] = digest_of(_bound_values(passed))

    passed_objects = [passed.func if isinstance(passed, partial) else passed for passed in lent().values()]
    for function in _functions_among([*passed_objects, *map(type, passed_objects), *used]):
        if function.__module__ == "__main__":
            with contextlib.suppress(OSError):
                digests[function.__qualname__] = sha256_of([inspect.getsource(function).encode()])
    return digests


def _referenced_sources(settings: Mapping[str, Any]) -> list[str]:
    """Return the file or the module of each reference."""
    references = [value for key, value in settings.items() if is_reference(key) and value]
    return [reference.rpartition(":")[0] for reference in references if ":" in reference]


def _functions_among(objects: Sequence[object]) -> Iterator[FunctionType]:
    """Yield the objects that are functions, and the methods of those that are classes."""
    for candidate in objects:
        members = vars(candidate).values() if inspect.isclass(candidate) else [candidate]
        yield from filter(inspect.isfunction, members)


def _bound_values(function: Any) -> list[Any]:
    """Return the values that are bound into a function, and that its source does not show."""
    if isinstance(function, partial):
        return [function.args]
    enclosed = []
    if inspect.isfunction(function):
        enclosed = list(inspect.getclosurevars(function).nonlocals.values())
    return [enclosed, getattr(function, "__defaults__", None), getattr(function, "__kwdefaults__", None)]
