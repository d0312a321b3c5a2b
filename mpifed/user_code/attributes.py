"""Noticing state in plain attributes. No client owns it and no checkpoint holds it, so results depend on the ranks."""

import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Mapping
from functools import cache
from numbers import Number

import numpy as np

Snapshot = dict[str, object]
_DEEPEST = 4


def snapshot(owner: object, prefix: str = "") -> Snapshot:
    """What each attribute holds, in a form that can be compared. A module's parameters and buffers are left out."""
    torch = sys.modules.get("torch")  # not imported here, since the schedule must do without
    skipped = _of_every_module(torch.nn.Module) if torch and isinstance(owner, torch.nn.Module) else ()
    attributes = getattr(owner, "__dict__", {})
    return {prefix + name: content(value) for name, value in attributes.items() if name not in skipped}


@cache
def _of_every_module(kind: type) -> set[str]:
    return {*vars(kind()), "forward"}


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def content(value: object, depth: int = _DEEPEST) -> object:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return zlib.crc32(value.detach().cpu().resolve_conj().contiguous().view(-1).view(torch.uint8).numpy().data)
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
        return [content(list(part), depth) for part in (value.keys(), value.values())]
    if isinstance(value, list | tuple | set | deque):
        return [content(item, depth - 1) for item in value]
    return None if callable(value) else content(list(getattr(value, "__dict__", {}).values()), depth)
