"""What a user's class can remember: the attributes that it reads, and the variables that its objects share."""

import ast
import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import FunctionType, ModuleType

from mpifed.user_code import attributes
from mpifed.user_code.functions import enclosed_in, trees_of, with_inner

_FILLING = {"append", "extend", "add", "update", "write"}
_SHOWING = {"print", "debug", "info", "warning"}


def those_read(kind: type, names: Iterable[str]) -> list[str]:
    """Leave out the logs: attributes such as `self.history` that the class only fills or prints."""
    read = _attributes_read(kind)
    return [name for name in names if read is None or name in read]


def shared_variables(kind: type) -> attributes.Snapshot:
    """Take a snapshot of the class's own variables, and of the global ones that its methods name."""
    variables = {name: value for base in _own_classes(kind) for name, value in vars(base).items()}
    for method in _methods(kind):
        named = {name for code in with_inner(method.__code__) for name in code.co_names}
        variables |= {name: method.__globals__[name] for name in named & method.__globals__.keys()}
        variables |= enclosed_in(method)
    return {
        name: attributes.content(value)
        for name, value in variables.items()
        if not (name.startswith("__") or callable(value) or isinstance(value, ModuleType))
    }


@cache
def _attributes_read(kind: type) -> set[str] | None:
    """None stands for all, where a method has no source or hands `self` on."""
    read = set()
    for method in _methods(kind):
        trees = trees_of(method.__code__.co_filename, method.__code__)
        if not trees and method.__name__ not in ("__init__", "__repr__", "__eq__"):  # a dataclass generates those
            return None
        parents = {child: node for tree in trees for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node, parent in parents.items():
            if not (isinstance(node, ast.Name) and (node.id,) == method.__code__.co_varnames[:1]):
                continue
            if not isinstance(parent, ast.Attribute) or parent.attr == "__dict__":
                return None
            if not _is_only_filled(parent, parents) and not _is_only_shown(parent, parents):
                read.add(f"self.{parent.attr}")
    return read


def _is_only_filled(node: ast.Attribute | ast.Subscript, parents: Mapping[ast.AST, ast.AST]) -> bool:
    parent = parents[node]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        return _is_only_filled(parent, parents)
    return isinstance(node.ctx, ast.Store) or (isinstance(parent, ast.Attribute) and parent.attr in _FILLING)


def _is_only_shown(node: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> bool:
    while not isinstance(node, ast.stmt) and node in parents:
        node = parents[node]
    match node:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return name in _SHOWING
    return False


def _own_classes(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base.__module__.partition(".")[0] not in ("builtins", "mpifed", "torch")]


def _methods(kind: type) -> Iterator[FunctionType]:
    for base in _own_classes(kind):
        for member in vars(base).values():
            function = member.fget if isinstance(member, property) else member
            if isinstance(function, FunctionType):
                yield inspect.unwrap(function)
