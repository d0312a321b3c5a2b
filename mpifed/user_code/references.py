"""References to users' code, of the form "package.module:name" or "file.py:name"."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType
from typing import Any

from mpifed.errors import BadInput, blamed_on
from mpifed.user_code.modules import files_of_module, load

_LENT: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("lent", default=MappingProxyType({}))
_CHECK_THE_REFERENCE = "Check the reference and the code it names."
_PUT_IT_IN_A_FILE = 'It was passed from Python. Put it in a file, and name it as "file.py:name".'


@contextmanager
def lending(objects: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Within this, those references stand for the objects that a caller in Python has passed."""
    token = _LENT.set({**lent(), **objects})
    try:
        yield
    finally:
        _LENT.reset(token)


def lent() -> Mapping[str, Callable[..., Any]]:
    """Return the objects that were passed from Python, by their references."""
    return _LENT.get()


def resolve(reference: str) -> Callable[..., Any]:
    """Return the function or class that a reference names, or raise BadInput."""
    if reference in lent():
        return lent()[reference]
    source, _, name = reference.rpartition(":")
    cure = _PUT_IT_IN_A_FILE if source == "__main__" else _CHECK_THE_REFERENCE
    with blamed_on(f"Cannot load {reference}", cure):
        named: Callable[..., Any] = attrgetter(name)(load(source))
    if not callable(named):
        raise BadInput(f"{reference} is not a function or a class. Name one.")
    return named


def blamed_on_factory(section: str, reference: str) -> AbstractContextManager[None]:
    """Report any exception within this as a failure of that section's factory."""
    return blamed_on(f"The {section} factory {reference} failed", f"Fix it, or {section}.args.")


def reference_to(function: Any) -> str:
    """Return the reference under which an experiment records a function or an object that was passed from Python."""
    name = getattr(function, "__qualname__", type(function).__name__)
    return f"{function.__module__}:{name}"


def files_of(reference: str) -> dict[Path, str]:
    """Return the file that a reference names and the user's files that it imports, each with its module's name."""
    source, _, _ = reference.rpartition(":")
    with blamed_on(f"Cannot load {reference}", _CHECK_THE_REFERENCE):
        return files_of_module(load(source))
