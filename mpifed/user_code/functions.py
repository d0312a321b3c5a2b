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

Parents = Mapping[ast.AST, ast.AST]
"""The parent of each node of some syntax trees."""

_FILLING_METHODS = {"append", "extend", "add", "update", "setdefault", "pop", "clear", "insert"}


def enclosed_in(function: FunctionType) -> dict[str, Any]:
    """Return the variables that a function takes from the functions around it."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


@cache
def trees_of(file: str, code: CodeType) -> list[ast.AST]:
    """Return a function's syntax tree, or several where lambdas share a line.

    There is none if the source is missing, or has been edited since the function was loaded.
    """
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
        if Path(file).is_file():  # a notebook's cell is not, and cannot be edited
            code_as_it_is_now = with_inner(compile(tree, file, "exec", dont_inherit=True))
            if code not in code_as_it_is_now:
                return []
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if _name_and_line(node) == (code.co_name, code.co_firstlineno)]


def _name_and_line(node: ast.AST) -> tuple[str, int] | None:
    """Return what a function's code object would hold. Its first line is that of its first decorator."""
    if isinstance(node, ast.FunctionDef):
        first = node.decorator_list[0] if node.decorator_list else node
        return node.name, first.lineno
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return None


def parents_in(trees: list[ast.AST]) -> Parents:
    return {child: node for tree in trees for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def with_inner(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of every function, class and comprehension within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def instructions(code: CodeType) -> list[object]:
    """Return what a function does, as its bytecode, names and constants. They stand in where it has no source."""
    described: list[object] = []
    for inner in with_inner(code):
        constants = [value for value in inner.co_consts if not isinstance(value, CodeType)]
        described.append((inner.co_code, inner.co_names, constants))
    return described


def values_read(trees: list[ast.AST], variables: dict[str, Any]) -> Iterator[tuple[ast.AST, Any]]:
    """Yield each expression in which a function reads one of the variables, with its value.

    Of `args.width`, only that attribute is taken. What the function itself fills, such as a log, is left out.
    A function without source is taken to read all of them whole.
    """
    if not trees:
        for name, value in variables.items():
            yield ast.Name(name), value
        return
    parents = parents_in(trees)
    nodes = [node for tree in trees for node in ast.walk(tree)]
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id in variables]
    filled = {use.id for use in uses if _is_filled(use, parents[use], variables[use.id])}
    for use in uses:
        if use.id not in filled:
            yield _narrowed(use, variables[use.id], parents)


def _is_filled(use: ast.Name, parent: ast.AST, value: object) -> bool:
    """Return whether this use adds to the variable, as `a += 1`, `a[1] = 2` and `a.append(2)` do."""
    if isinstance(use.ctx, ast.Store):
        return isinstance(parent, ast.AugAssign)
    if not isinstance(value, list | dict | set):
        return False
    if isinstance(parent, ast.Subscript):
        return parent.value is use and isinstance(parent.ctx, ast.Store)
    return isinstance(parent, ast.Attribute) and parent.attr in _FILLING_METHODS


def _narrowed(use: ast.AST, value: Any, parents: Parents) -> tuple[ast.AST, Any]:
    """Follow the attributes and constant keys that are taken of a value, and return the last with its value."""
    match parents[use]:
        case ast.Attribute(attr=name) as parent if _has_own_attribute(value, name):
            return _narrowed(parent, vars(value)[name], parents)
        case ast.Subscript(slice=ast.Constant(value=key)) as parent if isinstance(value, dict) and key in value:
            return _narrowed(parent, value[key], parents)
    return use, value


def _has_own_attribute(value: object, name: str) -> bool:
    members = getattr(value, "__dict__", {})
    if isinstance(value, ModuleType):
        # A library's modules are not looked into, since `sys.argv` and `os.environ` differ from launch to launch.
        return is_users_file(members.get("__file__")) and name in members
    return not isinstance(value, type) and name in members
