"""What a user's class can remember: the attributes that it reads, and the variables that its objects share."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from types import FunctionType, ModuleType

from mpifed.user_code import attributes
from mpifed.user_code.functions import Parents, enclosed_in, parents_in, trees_of, with_inner

_FILLING_METHODS = {"append", "extend", "add", "update", "write"}
_SHOWING_FUNCTIONS = {"print", "debug", "info", "warning"}
_GENERATED_BY_DATACLASS = ("__init__", "__repr__", "__eq__")
_LIBRARIES = ("builtins", "mpifed", "torch")


def without_logs(users_class: type, names: Iterable[str]) -> list[str]:
    """Return those of the names, such as `self.total`, that the class reads. What it only fills or prints is a log."""
    read = _attributes_read(users_class)
    return [name for name in names if read is None or name in read]


def shared_variables(users_class: type) -> attributes.Snapshot:
    """Take a snapshot of the class's own variables, and of the global and enclosed ones that its methods name."""
    variables = {name: value for base in _users_bases(users_class) for name, value in vars(base).items()}
    for method in _methods(users_class):
        named = {name for code in with_inner(method.__code__) for name in code.co_names}
        variables |= {name: method.__globals__[name] for name in named & method.__globals__.keys()}
        variables |= enclosed_in(method)
    return {name: attributes.content(value) for name, value in variables.items() if _may_hold_state(name, value)}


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


def _is_only_filled(node: ast.Attribute | ast.Subscript, parents: Parents) -> bool:
    """Return whether this use of an attribute only stores into it, as `self.a[1] = 2` and `self.a.append(2)` do."""
    parent = parents[node]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        return _is_only_filled(parent, parents)
    is_filled_by_method = isinstance(parent, ast.Attribute) and parent.attr in _FILLING_METHODS
    return isinstance(node.ctx, ast.Store) or is_filled_by_method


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
