"""What a user's class can remember: the attributes and the shared variables that it reads."""

import ast
import inspect
import io
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import TypeGuard

from mpifed.user_code.functions import Parents, enclosed_in, parents_in, trees_of, with_inner
from mpifed.user_code.shared_variables import SharedVariables, Variable, identifier, is_users_module, members_of

_FILLING_METHODS = {"append", "extend", "add", "update", "write", "clear"}
_SHOWING_FUNCTIONS = {"print", "debug", "info", "warning"}
_GENERATED_BY_DATACLASS = ("__init__", "__repr__", "__eq__")
_DEEPEST = 3


def without_logs(users_class: type, names: Iterable[str]) -> list[str]:
    """Return those of the names, such as `self.total`, that the class reads. What it only fills or prints is a log."""
    read = _attributes_read(users_class)
    return [name for name in names if read is None or name in read]


def read_variables(users_class: type) -> dict[str, Variable]:
    """Return the shared variables that the class's code reads, and does not only fill or print."""
    shared = SharedVariables(users_class)
    read = _identifiers_read(tuple(shared.functions))
    return {name: variable for name, variable in shared.by_name.items() if read is None or identifier(name) in read}


def iterators_read(owner: object) -> list[str]:
    """Name the attributes and shared variables that hold an iterator, and that the object's code reads.

    An iterator changes with each use, and no snapshot shows that.
    """
    own = {f"self.{name}": value for name, value in getattr(owner, "__dict__", {}).items()}
    values = {name: own[name] for name in without_logs(type(owner), own)}
    values |= {name: variable.value for name, variable in read_variables(type(owner)).items()}
    return sorted(name for name, value in values.items() if _holds_iterator(value, _DEEPEST))


def is_iterator(value: object) -> bool:
    """Return whether it is an iterator or a generator. An open file is taken for a log."""
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def names_read(users_class: type, method_names: Iterable[str]) -> frozenset[str]:
    """Return the attributes, as `self.NAME`, and the `shared_values` that those methods and what they call may read.

    What they only fill or print is left out, where there is source to tell that.
    """
    methods = _instance_methods(users_class)
    entries = [function for name, function in members_of(users_class) if name in method_names]
    read: set[str] = set()
    read_of_self: set[str] = set()
    hands_self_on = False
    for function in _reachable(users_class, entries):
        code = function.__code__
        parents = parents_in(trees_of(code.co_filename, code))
        named = _names_in(function)
        own_name = code.co_varnames[:1] if function in methods else ()
        if not parents:
            read |= named
            hands_self_on = True
        for node, parent in parents.items():
            match node:
                case ast.Name(id=name) if name in own_name:
                    is_dotted = isinstance(parent, ast.Attribute) and parent.attr != "__dict__"
                    hands_self_on |= not is_dotted
                case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)) if name in named:
                    if _is_only_filled(node, parents) or _is_only_shown(node, parents):
                        continue
                    read.add(name)
                    if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in own_name:
                        read_of_self.add(name)
    return frozenset(read | {f"self.{name}" for name in (read if hands_self_on else read_of_self)})


def _reachable(users_class: type, entries: Iterable[FunctionType]) -> list[FunctionType]:
    """Return the functions, and the class's methods and the user's functions that they name, however indirectly."""
    members = list(members_of(users_class))
    found = list(entries)
    for function in found:  # it grows on the way
        named = _names_in(function)
        variables = {name: function.__globals__.get(name) for name in named} | enclosed_in(function)
        helpers = [value for value in variables.values() if _is_users_function(value)]
        for callee in (*(method for name, method in members if name in named), *helpers):
            if callee not in found:
                found.append(callee)
    return found


def _is_users_function(value: object) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and is_users_module(value.__module__)


def _names_in(function: FunctionType) -> set[str]:
    """Return what a function names besides its own variables. A string counts too, for `getattr`."""
    names = set(function.__code__.co_freevars)
    for code in with_inner(function.__code__):
        names.update(code.co_names)
        names.update(constant for constant in code.co_consts if isinstance(constant, str))
    return names


def _holds_iterator(value: object, depth: int) -> bool:
    items: Iterable[object] = ()
    if isinstance(value, Mapping):
        items = value.values()
    elif isinstance(value, list | tuple | deque):
        items = value
    elif isinstance(value, SimpleNamespace) or is_users_module(type(value).__module__):
        items = getattr(value, "__dict__", {}).values()
    return is_iterator(value) or (depth > 0 and any(_holds_iterator(item, depth - 1) for item in items))


@cache
def _identifiers_read(functions: tuple[FunctionType, ...]) -> set[str] | None:
    """Return the names and the attributes that the functions read, or None for all, where one has no source."""
    read = set()
    for function in functions:
        trees = trees_of(function.__code__.co_filename, function.__code__)
        if not trees and function.__name__ not in _GENERATED_BY_DATACLASS:
            return None
        parents = parents_in(trees)
        for node in parents:
            if not isinstance(node, ast.Name | ast.Attribute):
                continue
            if not _is_only_filled(node, parents) and not _is_only_shown(node, parents):
                read.add(node.id if isinstance(node, ast.Name) else node.attr)
    return read


@cache
def _attributes_read(users_class: type) -> set[str] | None:
    """Return the attributes that the methods read, or None for all, where one has no source or hands `self` on."""
    read = set()
    for method in _instance_methods(users_class):
        code = method.__code__
        trees = trees_of(code.co_filename, code)
        if not trees and method.__name__ not in _GENERATED_BY_DATACLASS:
            return None
        parents = parents_in(trees)
        for node, parent in parents.items():
            is_self = isinstance(node, ast.Name) and node.id in code.co_varnames[:1]
            if not is_self:
                continue
            if not isinstance(parent, ast.Attribute) or parent.attr == "__dict__":
                return None
            if not _is_only_filled(parent, parents) and not _is_only_shown(parent, parents):
                read.add(f"self.{parent.attr}")
    return read


def _is_only_filled(node: ast.AST, parents: Parents) -> bool:
    """Return whether this use of an attribute only stores into it, as `self.a[1] = 2` and `self.a.append(2)` do."""
    parent = parents[node]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        return _is_only_filled(parent, parents)
    is_filled_by_method = False
    if isinstance(parent, ast.Attribute) and parent.attr in _FILLING_METHODS:
        # A tensor's `add` fills nothing, and its result is used.
        is_filled_by_method = isinstance(parents.get(parents[parent]), ast.Expr)
    return isinstance(getattr(node, "ctx", None), ast.Store) or is_filled_by_method


def _is_only_shown(node: ast.AST, parents: Parents) -> bool:
    """Return whether the node is in a statement that only prints or logs."""
    while not isinstance(node, ast.stmt) and node in parents:
        node = parents[node]
    match node:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return name in _SHOWING_FUNCTIONS
    return False


def _instance_methods(users_class: type) -> list[FunctionType]:
    """Return the methods and properties that take `self`."""
    return [
        function
        for name, function in members_of(users_class)
        if not isinstance(inspect.getattr_static(users_class, name), staticmethod | classmethod)
    ]
