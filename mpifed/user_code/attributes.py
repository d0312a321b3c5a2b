"""Snapshots of an object's plain attributes, which show whether a call has changed them.

State in such attributes belongs to no client and is in no checkpoint, so results that depend on it would depend on
the number of ranks.
"""

import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Mapping
from functools import cache
from numbers import Number
from typing import Any

import numpy as np

Snapshot = dict[str, object]
"""The `content` of each attribute, by its name."""

_DEEPEST = 4


def snapshot(owner: object, prefix: str = "") -> Snapshot:
    """Return what each attribute holds. A torch module's parameters, buffers and submodules are left out."""
    torch = _torch_if_loaded()
    is_module = torch and isinstance(owner, torch.nn.Module)
    skipped = _attributes_of_every(torch.nn.Module) if is_module else ()
    attributes = getattr(owner, "__dict__", {})
    return {prefix + name: content(value) for name, value in attributes.items() if name not in skipped}


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    """Return the names whose values differ between two snapshots, or that only one of them has."""
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def content(value: object, depth: int = _DEEPEST) -> object:
    """Return what a value holds, in a form that can be compared. Containers are followed to that depth.

    Stored runs hold digests of this form, so it must stay as it is.
    """
    torch = _torch_if_loaded()
    if torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:
        flat = value.detach().cpu().resolve_conj().contiguous().view(-1)
        return zlib.crc32(flat.view(torch.uint8).numpy().data)
    if torch and isinstance(value, torch.Generator):
        return content(value.get_state(), depth)
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if value is None or isinstance(value, Number | str | bytes | np.generic):
        return repr(value)  # which also makes NaN equal NaN
    if not depth:
        return None
    if isinstance(value, Mapping):
        return [content(list(value.keys()), depth), content(list(value.values()), depth)]
    if isinstance(value, list | tuple | set | deque):
        return [content(item, depth - 1) for item in value]
    if callable(value):
        return None
    attributes = getattr(value, "__dict__", {})
    return content(list(attributes.values()), depth)


def _torch_if_loaded() -> Any:
    """Return torch, or None. Schedules must do without it, and no tensor exists until someone else imports it."""
    return sys.modules.get("torch")


@cache
def _attributes_of_every(module_class: type) -> set[str]:
    return {*vars(module_class()), "forward"}
