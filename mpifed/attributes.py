"""Noticing state in plain attributes. No client owns it and no checkpoint holds it, so results depend on the ranks."""

import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Mapping
from numbers import Number

import numpy as np

Snapshot = dict[str, object]
_DEEPEST = 4


def snapshot(owner: object, prefix: str = "") -> Snapshot:
    """What each attribute holds, in a form that can be compared. A module's parameters and buffers are left out."""
    torch = sys.modules["torch"]  # not imported here, since the schedule must do without
    skipped = {*vars(torch.nn.Module()), "forward"} if isinstance(owner, torch.nn.Module) else ()
    attributes = getattr(owner, "__dict__", {})
    return {prefix + name: _content(value, _DEEPEST) for name, value in attributes.items() if name not in skipped}


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def _content(value: object, depth: int) -> object:
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return zlib.crc32(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    if isinstance(value, torch.Generator):
        return _content(value.get_state(), depth)
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if value is None or isinstance(value, Number | str | bytes | np.generic):
        return repr(value)  # which also makes NaN equal NaN
    if not depth:
        return None
    if isinstance(value, Mapping):
        return [_content(list(part), depth) for part in (value.keys(), value.values())]
    if isinstance(value, list | tuple | set | deque):
        return [_content(item, depth - 1) for item in value]
    return None if callable(value) else _content(list(getattr(value, "__dict__", {}).values()), depth)
