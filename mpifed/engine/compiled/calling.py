"""Calling an entry point of the kernels from Python.

Its arguments travel as 64-bit words, which `kernels.unpacking` reads. A number is itself, an array is the address of
the fields that NumPy's C interface gives it, and a tuple is its members, one after another.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_OBJECT_HEADER = object.__basicsize__

# Numba's functions take room for a result and for an exception first, and return a status.
_Unpacker = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p)


class WordType(NamedTuple):
    """What one word must stand for."""

    dtype: np.dtype[Any]
    axes: int
    """It is 0 for a number."""
    is_contiguous: bool


class EntryPoint:
    """A compiled function that refuses arguments of other types than its own. Other threads run while it does."""

    def __init__(self, address: int, unpacker: int, word_types: Sequence[WordType]) -> None:
        self._address = address
        self._unpacker = _Unpacker(unpacker)
        self._count = len(word_types)
        self._arrays = [(place, wanted) for place, wanted in enumerate(word_types) if wanted.axes]
        formats = ("d" if not wanted.axes and wanted.dtype == np.float64 else "q" for wanted in word_types)
        self._words = struct.Struct("".join(formats))

    def __call__(self, *arguments: Any) -> None:
        words: list[Any] = []
        for argument in arguments:
            words += argument if isinstance(argument, tuple) else (argument,)
        if len(words) != self._count:
            raise TypeError(f"The kernel takes {self._count} values, and got {len(words)}.")

        for place, (dtype, axes, is_contiguous) in self._arrays:
            array = words[place]
            fits = isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == axes
            # A "carray" is also contiguous, and a "behaved" one only aligned and writable.
            if not (fits and (array.flags.carray if is_contiguous else array.flags.behaved)):
                raise TypeError(f"Value {place} of a kernel is not a writable {WordType(dtype, axes, is_contiguous)}.")
            words[place] = id(array) + _OBJECT_HEADER

        result = ctypes.c_void_p()
        exception = ctypes.c_void_p()
        if self._unpacker(ctypes.byref(result), ctypes.byref(exception), self._address, self._words.pack(*words)):
            raise RuntimeError("A kernel raised an exception.")
