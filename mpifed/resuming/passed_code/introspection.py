"""Telling what an object is: a plain value, an object of settings, or something that the user has written."""

import inspect
from argparse import Namespace
from collections.abc import Mapping
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from mpifed.user_code.source_code import is_users_file

PLAIN = Number | str | bytes | range | slice | Enum | PurePath | np.generic | np.dtype | torch.dtype | None
"""The types whose `repr` says all about a value."""


def is_array_or_list_of_arrays(value: object) -> bool:
    if isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, torch.Tensor | np.ndarray)


def is_users_class(cls: type) -> bool:
    """Return whether the user has defined a class, in a file or in a notebook."""
    file = getattr(inspect.getmodule(cls), "__file__", None)
    return cls.__module__ == "__main__" or is_users_file(file)


def has_no_library_base(cls: type) -> bool:
    """Return whether a class inherits no code that could read its members out of our sight."""
    harmless_bases = (*Namespace.__mro__, SimpleNamespace)
    return all(base in harmless_bases or is_users_class(base) for base in cls.__mro__)


def members_of_settings(value: Any) -> Mapping[str, Any]:
    """Return the members of a dict, a named tuple, a namespace or a user's plain object, and nothing for the rest.

    Those are the things in which scripts keep their settings.
    """
    if isinstance(value, dict):
        return value if all(isinstance(key, str) for key in value) else {}
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", ()), value, strict=False))
    if callable(value) or not has_no_library_base(type(value)):
        return {}

    members = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name in getattr(base, "__slots__", ()):
            if not name.startswith("__"):
                members[name] = getattr(value, name, None)
    return members


def written_members(cls: type) -> dict[str, Any]:
    """Return the members that a class has from its source, and not from Python or from a decorator."""
    return {name: member for name, member in vars(cls).items() if _is_written(name, member)}


def _is_written(name: str, member: object) -> bool:
    if not name.startswith(("__", "_abc_")):
        return True
    return isinstance(member, FunctionType) and not is_generated_by_dataclass(member)


def is_generated_by_dataclass(function: FunctionType) -> bool:
    return "__create_fn__" in function.__code__.co_qualname
