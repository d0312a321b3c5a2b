"""Users' code, named as "package.module:name" or "file.py:name"."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from types import MappingProxyType
from typing import Any

from mpifed.errors import BadInput, blamed_on
from mpifed.user_code.modules import files_of_module, load

_LENT: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("lent", default=MappingProxyType({}))


@contextmanager
def lending(objects: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Within this, those references stand for the objects that a caller in Python has passed."""
    token = _LENT.set({**lent(), **objects})
    try:
        yield
    finally:
        _LENT.reset(token)


def lent() -> Mapping[str, Callable[..., Any]]:
    return _LENT.get()


def resolve(reference: str) -> Callable[..., Any]:
    if reference in lent():
        return lent()[reference]
    source, _, name = reference.rpartition(":")
    cure = "Check the reference and the code it names."
    if source == "__main__":
        cure = 'It was passed from Python. Put it in a file, and name it as "file.py:name".'
    with blamed_on(f"Cannot load {reference}", cure):
        module = load(source)
        found: Any = reduce(getattr, name.split("."), module)
    if not callable(found):
        raise BadInput(f"{reference} is not a function or a class. Name one.")
    function: Callable[..., Any] = found
    return function


def reference_to(function: Any) -> str:
    """How a factory that was passed as an object is recorded in the experiment."""
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


def files_of(reference: str) -> dict[Path, str]:
    """The file that a reference names and the user's files that it imports, each with its module's name."""
    source = reference.rpartition(":")[0]
    with blamed_on(f"Cannot load {reference}", "Check the reference and the code it names."):
        return files_of_module(load(source))
