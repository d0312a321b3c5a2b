"""What a library's object holds, where that is a value that the user has chosen."""

import io
import pickle
import random
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property

_GENERATORS = random.Random | np.random.Generator | np.random.RandomState | np.random.BitGenerator | torch.Generator
_OF_ONE_LAUNCH = _GENERATORS | torch.device | torch.optim.Optimizer | io.IOBase
_PROTOCOL = 4


def values_in(one: Any) -> tuple[Any, ...]:
    """What can be pickled is a value. A progress bar or a writer cannot, and its state says nothing about the run."""
    if isinstance(one, _OF_ONE_LAUNCH | Iterator):
        return ()
    if isinstance(one, Distribution):
        # It keeps what it has derived so far, too.
        members = vars(one).items()
        return tuple(item for item in members if not isinstance(getattr(type(one), item[0], None), lazy_property))
    try:
        if hasattr(type(one), "to_numpy"):
            return one.to_numpy(), [labels.to_numpy() for labels in getattr(one, "axes", ())]
        _Trial(io.BytesIO(), _PROTOCOL).dump(one)
        parts = one.__reduce_ex__(_PROTOCOL)
    except Exception:
        return ()
    if isinstance(parts, str):
        return (parts,)
    return tuple(list(part) if isinstance(part, Iterator) else part for part in parts[1:])


class _Trial(pickle.Pickler):
    def persistent_id(self, one: object) -> int | None:
        """Arrays would only take time, and a lambda is no reason to fail."""
        return 0 if isinstance(one, torch.Tensor | np.ndarray | FunctionType | type | ModuleType) else None
