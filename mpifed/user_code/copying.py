"""Copies of a user's object that may be called without harm to the original."""

import copy
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from mpifed.user_code import attributes
from mpifed.user_code.class_state import read_variables, without_logs
from mpifed.user_code.shared_variables import SharedVariables

T = TypeVar("T")
_CONTAINERS = (dict, list, set, deque, defaultdict, OrderedDict, Counter)


def copy_of(original: T, shared: Iterable[object] = ()) -> T:
    """Return a deep copy. It shares only those values, and what cannot be copied, such as an open file."""
    memo = {id(value): value for value in shared}
    has_finalizer = hasattr(original, "__del__")
    if not has_finalizer:
        with suppress(Exception):
            return copy.deepcopy(original, dict(memo))
    twin = copy.copy(original)
    if has_finalizer:  # it may close what the two share, so the copy lives as long as the original
        weakref.finalize(original, id, twin)
    for name, value in vars(original).items():
        with suppress(Exception):
            vars(twin)[name] = copy.deepcopy(value, dict(memo))
    return twin


def held_by(owner: object) -> attributes.Snapshot:
    """Take a snapshot of the attributes and the shared variables that the object's code reads."""
    own = attributes.snapshot(owner, "self.")
    held = {name: own[name] for name in without_logs(type(owner), own)}
    return held | {name: attributes.content(variable.value) for name, variable in read_variables(type(owner)).items()}


class SavedObject:
    """A user's object as it is now, with the variables that it shares."""

    def __init__(self, original: object) -> None:
        variables = SharedVariables(type(original)).by_name
        self._values = {name: _copy_if_container(variable.value) for name, variable in variables.items()}
        self._object = copy_of(original, shared=self._values.values())
        self._held = held_by(original)

    def differences(self, other: object) -> list[str]:
        """Name what the other object reads, and holds otherwise than the saved one did."""
        return attributes.changed(self._held, held_by(other))

    @contextmanager
    def revived(self) -> Iterator[Any]:
        """Yield a copy of the saved object. Meanwhile the shared variables are as they were when it was saved."""
        users_class = type(self._object)
        variables = SharedVariables(users_class).by_name
        present_values = {name: variable.value for name, variable in variables.items()}
        _assign(users_class, {name: _copy_if_container(value) for name, value in self._values.items()})
        try:
            yield copy_of(self._object, shared=self._values.values())
        finally:
            _assign(users_class, present_values)
            for name, variable in variables.items():
                if name not in self._values:
                    variable.container[variable.key] = present_values[name]


def _assign(users_class: type, values: Mapping[str, object]) -> None:
    """Give the class's shared variables those values, and delete the others."""
    for name, variable in SharedVariables(users_class).by_name.items():
        if name not in values:
            del variable.container[variable.key]
        elif variable.value is not values[name]:
            variable.container[variable.key] = values[name]


def _copy_if_container(value: object) -> object:
    """Copy a container, but not what it holds, which may be a whole data set."""
    return copy.copy(value) if type(value) in _CONTAINERS else value
