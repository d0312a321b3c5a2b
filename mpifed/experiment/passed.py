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
    """The settings with a reference for each such object, which is added to `objects`."""
    named = dict(table)
    for key, value in table.items():
        if isinstance(value, dict) and key != "args":
            named[key] = with_names(value, objects, f"{prefix}{key}.")
        elif callable(value) and is_reference(f"{prefix}{key}"):
            name = _factory_name(value) if key == "factory" else name_of(value)
            if objects.setdefault(name, value) is not value:  # two lambdas, say
                objects[name := f"{name}@{prefix}{key}"] = value
            named[key] = name
            if key == "factory" and isinstance(value, partial) and value.keywords:
                named["args"] = value.keywords | table.get("args", {})
    return named


def name_of(function: Any) -> str:
    """A loss's own settings, such as a smoothing, tell two runs apart too."""
    if isinstance(function, partial):
        return f"{reference_to(function.func)}#{digest_of([function.args, function.keywords])}"
    if hasattr(function, "__qualname__"):
        return reference_to(function)
    buffers = function.state_dict() if hasattr(function, "state_dict") else {}
    return f"{reference_to(function)}#{digest_of([attributes.snapshot(function), buffers])}"


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(attributes.content(value)).encode()).hexdigest()[:8]


def without_addresses(description: str) -> str:
    """They differ from one process to the next."""
    return re.sub(r" at 0x[0-9a-f]+", "", description)


def _factory_name(factory: Any) -> str:
    """A partial's keywords are recorded as `args`."""
    return reference_to(factory.func if isinstance(factory, partial) else factory)
