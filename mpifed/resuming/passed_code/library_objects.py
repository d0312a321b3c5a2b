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
_DIFFERENT_IN_EACH_LAUNCH = _GENERATORS | torch.device | torch.optim.Optimizer | io.IOBase
_PICKLE_PROTOCOL = 4


def values_in(instance: Any) -> tuple[Any, ...]:
    """Return the values that an instance of a library's class is made of.

    An object that can be pickled is taken for a value. A progress bar or a writer cannot be, and its state says nothing
    about the run, so it gives no values.
    """
    if isinstance(instance, _DIFFERENT_IN_EACH_LAUNCH | Iterator):
        return ()
    if isinstance(instance, Distribution):
        return _parameters_of(instance)
    try:
        if hasattr(type(instance), "to_numpy"):
            labels = [axis.to_numpy() for axis in getattr(instance, "axes", ())]
            return instance.to_numpy(), labels
        _ShallowPickler(io.BytesIO(), _PICKLE_PROTOCOL).dump(instance)
        recipe = instance.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:
        return ()
    if isinstance(recipe, str):  # the name of a global
        return (recipe,)
    ingredients = recipe[1:]  # the first entry is the function that builds it
    return tuple(list(entry) if isinstance(entry, Iterator) else entry for entry in ingredients)


def _parameters_of(distribution: Distribution) -> tuple[Any, ...]:
    """Return a distribution's attributes, without those that it derives and caches on first use."""
    return tuple(
        (name, value)
        for name, value in vars(distribution).items()
        if not isinstance(getattr(type(distribution), name, None), lazy_property)
    )


class _ShallowPickler(pickle.Pickler):
    """A pickler that skips arrays, which would only take time, and code, since a lambda is no reason to fail."""

    def persistent_id(self, value: object) -> int | None:
        is_skipped = isinstance(value, torch.Tensor | np.ndarray | FunctionType | type | ModuleType)
        return 0 if is_skipped else None
