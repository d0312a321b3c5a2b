"""The variables that all objects of a user's class share: those of classes, of modules and of closures."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from mpifed.user_code import attributes
from mpifed.user_code.functions import enclosed_in, with_inner
from mpifed.user_code.source_code import is_users_file

_LIBRARIES = ("builtins", "mpifed", "torch")


class Variable(NamedTuple):
    """A variable, as `container[key]`."""

    container: Any
    key: str

    @property
    def value(self) -> Any:
        return self.container[self.key]


class SharedVariables:
    """Finds a class's variables and those that its methods name, also by way of the user's other code.

    Attributes:
        by_name: The variables. Those of a class are named as `CLASS.NAME`.
        functions: The methods, and the user's functions that they may call.
    """

    def __init__(self, users_class: type) -> None:
        self.by_name: dict[str, Variable] = {}
        self.functions: list[FunctionType] = []
        self._classes: set[type] = set()
        self._add_class(users_class)

    def snapshot(self) -> attributes.Snapshot:
        return {name: attributes.content(variable.value) for name, variable in self.by_name.items()}

    def _add_class(self, users_class: type) -> None:
        for base in users_bases(users_class):
            if base in self._classes:
                continue
            self._classes.add(base)
            for name in vars(base):
                self._add(f"{base.__name__}.{name}", Variable(_AttributesOf(base), name))
        for _, method in members_of(users_class):
            self._add_function(method)

    def _add_function(self, function: FunctionType) -> None:
        if function in self.functions:
            return
        self.functions.append(function)
        names = {name for code in with_inner(function.__code__) for name in code.co_names}
        self._add_globals(function.__globals__, names)
        for name in sorted(names & function.__globals__.keys()):
            module = function.__globals__[name]
            if isinstance(module, ModuleType) and is_users_module(module.__name__):
                self._add_globals(vars(module), names)

        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name in enclosed_in(function):
            self._add(name, Variable(_AttributesOf(cells[name]), "cell_contents"))

    def _add_globals(self, namespace: dict[str, Any], names: set[str]) -> None:
        for name in sorted(names & namespace.keys()):
            self._add(name, Variable(namespace, name))

    def _add(self, name: str, variable: Variable) -> None:
        value = variable.value
        if identifier(name).startswith("__") or isinstance(value, ModuleType):
            return
        if not callable(value):
            self.by_name[name] = variable
        elif isinstance(value, FunctionType) and is_users_module(value.__module__):
            self._add_function(value)
        elif isinstance(value, type) and is_users_module(value.__module__):
            self._add_class(value)


class _AttributesOf:
    """The attributes of a class or of a closure's cell, as items."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return vars(self._owner)[name] if isinstance(self._owner, type) else getattr(self._owner, name)

    def __setitem__(self, name: str, value: object) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


def shared_values(users_class: type) -> dict[str, object]:
    """Return the value of each shared variable, by its `identifier`."""
    return {identifier(name): variable.value for name, variable in SharedVariables(users_class).by_name.items()}


@contextmanager
def replacing_shared_values(users_class: type, values: Mapping[str, object]) -> Iterator[None]:
    """Within this, the `shared_values` of those names have these values."""
    with ExitStack() as undoing:
        for name, variable in SharedVariables(users_class).by_name.items():
            if identifier(name) in values:
                undoing.callback(variable.container.__setitem__, variable.key, variable.value)
                variable.container[variable.key] = values[identifier(name)]
        yield


def identifier(name: str) -> str:
    """Return a variable's name without that of its class."""
    return name.rpartition(".")[2]


@cache
def is_users_module(name: str) -> bool:
    """Return whether the module is no library. A notebook is a user's, though it has no file."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or name not in sys.modules or is_users_file(file)


def users_bases(users_class: type) -> list[type]:
    """Return the class and those of its bases that the user wrote."""
    return [base for base in users_class.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]


def members_of(users_class: type) -> Iterator[tuple[str, FunctionType]]:
    """Yield the name and the function of each method, with static methods and the like."""
    for base in users_bases(users_class):
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if isinstance(function, FunctionType):
                yield name, inspect.unwrap(function)
