"""Functions and classes that a caller in Python gives in place of references. Each is recorded under a name."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from mpifed.experiment.keys import is_reference
from mpifed.user_code import attributes
from mpifed.user_code.references import reference_to

Objects = dict[str, Callable[..., Any]]


def with_names(table: dict[str, Any], objects: Objects, prefix: str = "") -> dict[str, Any]:
    """Return the settings with a name in place of each function or class, and add those to `objects`."""
    named = dict(table)
    for key, value in table.items():
        if isinstance(value, dict) and key != "args":
            named[key] = with_names(value, objects, f"{prefix}{key}.")
        elif callable(value) and is_reference(f"{prefix}{key}"):
            name = _factory_name(value) if key == "factory" else name_of(value)
            if objects.setdefault(name, value) is not value:  # two lambdas, say
                name = f"{name}@{prefix}{key}"
                objects[name] = value
            named[key] = name
            if key == "factory" and isinstance(value, partial) and value.keywords:
                named["args"] = value.keywords | table.get("args", {})
    return named


def name_of(function: Any) -> str:
    """Name a callable. A digest of its own settings, such as a loss's smoothing, tells two runs apart."""
    if isinstance(function, partial):
        return f"{reference_to(function.func)}#{digest_of([function.args, function.keywords])}"
    if hasattr(function, "__qualname__"):
        return reference_to(function)
    buffers = function.state_dict() if hasattr(function, "state_dict") else {}
    return f"{reference_to(function)}#{digest_of([attributes.snapshot(function), buffers])}"


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(attributes.content(value)).encode()).hexdigest()[:8]


def without_addresses(description: str) -> str:
    """Remove the memory addresses from a description, since they differ from one process to the next."""
    return re.sub(r" at 0x[0-9a-f]+", "", description)


def _factory_name(factory: Any) -> str:
    """Name a factory. A partial's keywords are no part of the name, since they are recorded as `args`."""
    return reference_to(factory.func if isinstance(factory, partial) else factory)
