"""Telling a counter that a module acts on from one that it only keeps."""

from collections import deque
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

_LONG_RUN = 2**12
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OTHER_METHODS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "round", "getitem", "setitem", "call")


def can_run_on(value: object) -> bool:
    return isinstance(value, Number | np.generic | Tensor | np.ndarray | list | deque)


def stand_in(value: Any) -> Any:
    """What shows whether a running value is read: a log as after a long run, or a number that nothing can look at."""
    if not isinstance(value, list | deque):
        return _Sealed(value)
    longer = value.copy()
    longer.extend(list(value)[-1:] * _LONG_RUN)
    return longer


class _Sealed:
    """Whatever is computed from it is sealed too. A branch on it raises, and so does a result that is made of it."""

    __array_ufunc__ = None  # NumPy then leaves arithmetic to this class

    def __init__(self, value: Any) -> None:
        for name in ("shape", "dtype", "device", "ndim"):
            setattr(self, name, getattr(value, name, None))

    def _itself(self, *_: object, **__: object) -> "_Sealed":
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("a running value is read")

    __bool__ = __hash__ = __iter__ = _refuse

    def __getattr__(self, name: str) -> "_Sealed":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __format__(self, _: str) -> str:
        return "?"

    @classmethod
    def __torch_function__(cls, function: Any, _: object, args: Any = (), kwargs: Any = None) -> "_Sealed":
        name = function.__name__
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if is_in_place:
            raise TypeError("a running value is written into a tensor")
        return cls(args[0] if args else None)


for _name in (*_OPERATORS, *(f"r{operator}" for operator in _OPERATORS), *_OTHER_METHODS):
    setattr(_Sealed, f"__{_name}__", _Sealed._itself)
