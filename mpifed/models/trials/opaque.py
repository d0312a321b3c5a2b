"""Stand-ins for a running value, which tell a counter that a module acts on from one that it only updates."""

from collections import deque
from itertools import repeat
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from mpifed.user_code.class_state import is_iterator

_LONG_RUN = 2**12
"""How many entries a log gains."""
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_REFLECTED_OPERATORS = tuple(f"r{operator}" for operator in _OPERATORS)
_OTHER_METHODS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "round", "getitem", "setitem", "call")


def has_stand_in(value: object) -> bool:
    """Say whether the value is a number, an array or a log."""
    return isinstance(value, Number | np.generic | Tensor | np.ndarray | list | deque)


def stand_in(value: Any) -> Any:
    """Return a log as it would be after a long run, or a number that nothing can look at, or an iterator of such.

    A module that only updates the value gives the same results with its stand-in. One that reads it does not, or fails.
    """
    if is_iterator(value):
        return repeat(_Opaque(None))
    if not isinstance(value, list | deque):
        return _Opaque(value)
    last_entries = list(value)[-1:]
    longer = value.copy()
    longer.extend(last_entries * _LONG_RUN)
    return longer


class _Opaque:
    """A value that cannot be read. Whatever is computed from it is opaque too, and a branch on it raises."""

    __array_ufunc__ = None  # NumPy then leaves arithmetic to this class

    def __init__(self, value: Any) -> None:
        for name in ("shape", "dtype", "device", "ndim"):
            setattr(self, name, getattr(value, name, None))

    def _itself(self, *_: object, **__: object) -> "_Opaque":
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("a running value is read")

    __bool__ = __hash__ = __iter__ = _refuse

    def __getattr__(self, name: str) -> "_Opaque":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __format__(self, _: str) -> str:
        return "?"  # printing a counter is not acting on it

    @classmethod
    def __torch_function__(cls, function: Any, _: object, args: Any = (), kwargs: Any = None) -> "_Opaque":
        name = function.__name__
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if is_in_place:
            raise TypeError("a running value is written into a tensor")
        return cls(args[0] if args else None)


# Python looks operators up on the class, so `__getattr__` does not cover them.
for _name in (*_OPERATORS, *_REFLECTED_OPERATORS, *_OTHER_METHODS):
    setattr(_Opaque, f"__{_name}__", _Opaque._itself)
