"""Pickles of plain data. Nothing in the file is ever called: arrays are rebuilt from their bytes."""

import pickle
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpifed.errors import reading_file
from mpifed.formats.text import existing


def read_plain_pickle(path: str | Path) -> Any:
    """Return the content of a pickle that holds only containers, numbers, text and numeric arrays."""
    cure = "It is damaged, or holds more than plain data. Get a fresh copy."
    with reading_file(Path(path), f"Cannot read {path}", cure), existing(path).open("rb") as file:
        return plain_content(file)


def plain_content(stream: IO[bytes]) -> Any:
    """Unpickle plain data, or raise an error. An array of objects becomes a list of them, or the one that it holds."""
    return _resolved(_Unpickler(stream, encoding="latin1").load())


class _Dtype:
    """A stand-in for NumPy's dtype that takes only numbers, and objects that are plain data themselves."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufO":
            raise pickle.UnpicklingError(f"arrays of {code} are not plain data")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """A stand-in for an array, which pickle first makes empty and then fills."""

    def __init__(self, *_: object) -> None:
        self.values: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        if dtype.dtype.kind == "O" and isinstance(content, list) and len(shape) < 2:
            self.values = content if shape else content[0]
        else:
            self.values = _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _as_bytes(content: Any, *_: object) -> Any:
    return content.encode("latin1") if isinstance(content, str) else content


def _from_buffer(content: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> Any:
    if dtype.dtype.kind == "O":
        raise pickle.UnpicklingError("this array of objects is not plain data")
    return np.frombuffer(_as_bytes(content), dtype.dtype).reshape(shape, order=order)


class _Dict(dict[Any, Any]):
    """Unlike a dict, it takes the attributes that an OrderedDict may come with."""


_DEFAULT_TYPES = ("dict", "list", "int", "long", "float")
"""The types that a defaultdict may name as its default."""
_DEFAULT = "unused"
"""The stand-in for such a type, which cannot be called."""
_STAND_INS: dict[tuple[str, str], Any] = {
    ("_codecs", "encode"): _as_bytes,
    ("collections", "OrderedDict"): lambda pairs=(): _Dict(pairs),
    ("collections", "defaultdict"): lambda *_: _Dict(),
    **{(module, name): _DEFAULT for module in ("builtins", "__builtin__") for name in _DEFAULT_TYPES},
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy", "_reconstruct"): _Array,
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): lambda dtype, content: _from_buffer(content, dtype, (), "C").item(),
}


class _Unpickler(pickle._Unpickler):
    """The one written in Python. That in C fills a table as long as a damaged number says, which may take gigabytes."""

    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get((module.partition(".")[0], name)):
            return stand_in
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _resolved(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_resolved(item) for item in value]
    return _resolved(value.values) if isinstance(value, _Array) else value
