"""What a user's class can remember: the attributes that it reads, and the variables that its objects share."""

import ast
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FunctionType, ModuleType
from typing import TypeGuard

from mpifed.user_code import attributes
from mpifed.user_code.functions import Parents, enclosed_in, parents_in, trees_of, with_inner
from mpifed.user_code.source_code import is_users_file

_FILLING_METHODS = {"append", "extend", "add", "update", "write", "clear"}
_SHOWING_FUNCTIONS = {"print", "debug", "info", "warning"}
_GENERATED_BY_DATACLASS = ("__init__", "__repr__", "__eq__")
_LIBRARIES = ("builtins", "mpifed", "torch")


def without_logs(users_class: type, names: Iterable[str]) -> list[str]:
    """Return those of the names, such as `self.total`, that the class reads. What it only fills or prints is a log."""
    read = _attributes_read(users_class)
    return [name for name in names if read is None or name in read]


def shared_variables(users_class: type) -> attributes.Snapshot:
    """Take a snapshot of the `shared_values`."""
    return {name: attributes.content(value) for name, value in shared_values(users_class).items()}


def shared_values(users_class: type) -> dict[str, object]:
    """Return the class's own variables, and the global and enclosed ones that its methods name."""
    variables = {name: value for base in _users_bases(users_class) for name, value in vars(base).items()}
    for method in _reachable(users_class, _methods(users_class)):
        named = {name for code in with_inner(method.__code__) for name in code.co_names}
        variables |= {name: method.__globals__[name] for name in named & method.__globals__.keys()}
        variables |= enclosed_in(method)
    return {name: value for name, value in variables.items() if _may_hold_state(name, value)}


@contextmanager
def replacing_shared_values(users_class: type, values: Mapping[str, object]) -> Iterator[None]:
    """Within this, the `shared_values` of those names have these values."""
    with ExitStack() as undoing:

        def put(holder: object, attribute: str, value: object) -> None:
            undoing.callback(setattr, holder, attribute, getattr(holder, attribute))
            setattr(holder, attribute, value)

        for base in _users_bases(users_class):
            for name in values.keys() & vars(base).keys():
                put(base, name, values[name])
        for function in _reachable(users_class, _methods(users_class)):
            for name in values.keys() & function.__globals__.keys():
                undoing.callback(function.__globals__.update, {name: function.__globals__[name]})
                function.__globals__[name] = values[name]
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                if name in values:
                    put(cell, "cell_contents", values[name])
        yield


def names_read(users_class: type, method_names: Iterable[str]) -> frozenset[str]:
    """Return the attributes, as `self.NAME`, and the `shared_values` that those methods and what they call may read.

    What they only fill or print is left out, where there is source to tell that.
    """
    methods = list(_methods(users_class))
    entries = [function for name, function in _members(users_class) if name in method_names]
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
    members = list(_members(users_class))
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
    if not isinstance(value, FunctionType):
        return False
    return value.__module__ == "__main__" or is_users_file(value.__code__.co_filename)


def _names_in(function: FunctionType) -> set[str]:
    """Return what a function names besides its own variables. A string counts too, for `getattr`."""
    names = set(function.__code__.co_freevars)
    for code in with_inner(function.__code__):
        names.update(code.co_names)
        names.update(constant for constant in code.co_consts if isinstance(constant, str))
    return names


def _may_hold_state(name: str, value: object) -> bool:
    return not (name.startswith("__") or callable(value) or isinstance(value, ModuleType))


@cache
def _attributes_read(users_class: type) -> set[str] | None:
    """Return the attributes that the methods read, or None for all, where one has no source or hands `self` on."""
    read = set()
    for method in _methods(users_class):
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


def _users_bases(users_class: type) -> list[type]:
    """Return the class and those of its bases that the user wrote."""
    return [base for base in users_class.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]


def _methods(users_class: type) -> Iterator[FunctionType]:
    for base in _users_bases(users_class):
        for member in vars(base).values():
            function = member.fget if isinstance(member, property) else member
            if isinstance(function, FunctionType):
                yield inspect.unwrap(function)


def _members(users_class: type) -> Iterator[tuple[str, FunctionType]]:
    """Yield the name and the function of each method, with static methods and the like."""
    for base in _users_bases(users_class):
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if isinstance(function, FunctionType):
                yield name, inspect.unwrap(function)
