"""A loaded function's source, and the variables that it reads."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from mpifed.user_code.source_code import is_users_file

_FILLING_METHODS = {"append", "extend", "add", "update", "setdefault", "pop", "clear", "insert"}


def enclosed_in(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


@cache
def trees_of(file: str, code: CodeType) -> list[ast.AST]:
    """A function's source, unless that is missing or has been edited since it was loaded. Lambdas may share a line."""
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
        if Path(file).is_file() and code not in with_inner(compile(tree, file, "exec", dont_inherit=True)):
            return []
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if _name_and_line(node) == (code.co_name, code.co_firstlineno)]


def _name_and_line(node: ast.AST) -> tuple[str, int] | None:
    if isinstance(node, ast.FunctionDef):
        return node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    return ("<lambda>", node.lineno) if isinstance(node, ast.Lambda) else None


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def instructions(code: CodeType) -> list[object]:
    return [
        (inner.co_code, inner.co_names, [value for value in inner.co_consts if not isinstance(value, CodeType)])
        for inner in with_inner(code)
    ]


def values_read(trees: list[ast.AST], variables: dict[str, Any]) -> Iterator[tuple[ast.AST, Any]]:
    """Of `args.width` it takes only that attribute. What the function itself fills, such as a log, is left out."""
    if not trees:
        yield from ((ast.Name(name), value) for name, value in variables.items())
    nodes = [node for tree in trees for node in ast.walk(tree)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id in variables]
    filled = {use.id for use in uses if _is_filled(use, parents[use], variables[use.id])}
    for use in uses:
        if use.id not in filled:
            yield _narrowed(use, variables[use.id], parents)


def _is_filled(use: ast.Name, parent: ast.AST, value: object) -> bool:
    if isinstance(use.ctx, ast.Store):
        return isinstance(parent, ast.AugAssign)
    if not isinstance(value, list | dict | set):
        return False
    if isinstance(parent, ast.Subscript):
        return parent.value is use and isinstance(parent.ctx, ast.Store)
    return isinstance(parent, ast.Attribute) and parent.attr in _FILLING_METHODS


def _narrowed(use: ast.AST, value: Any, parents: Mapping[ast.AST, ast.AST]) -> tuple[ast.AST, Any]:
    match parents[use]:
        case ast.Attribute(attr=name) as parent if _has_attribute(value, name):
            return _narrowed(parent, vars(value)[name], parents)
        case ast.Subscript(slice=ast.Constant(value=key)) as parent if isinstance(value, dict) and key in value:
            return _narrowed(parent, value[key], parents)
    return use, value


def _has_attribute(value: object, name: str) -> bool:
    """A library's modules are not looked into, since `sys.argv` and `os.environ` differ from launch to launch."""
    members = getattr(value, "__dict__", {})
    if isinstance(value, ModuleType):
        return is_users_file(members.get("__file__")) and name in members
    return not isinstance(value, type) and name in members
