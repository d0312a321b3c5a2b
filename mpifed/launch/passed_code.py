"""The code behind objects that are passed from Python.

Their script or notebook also holds what may change, such as `rounds`. So only what an object reaches counts: its
functions and classes, and the values that those read.
"""

import ast
import inspect
import linecache
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from mpifed import attributes
from mpifed.files.source_code import digest_of_tree, files_behind, imported_names, is_users_file, users_files

_PLAIN = Number | str | bytes | range | slice | Enum | PurePath | np.generic | np.dtype | torch.dtype | None
_FILLING_METHODS = {"append", "extend", "add", "update", "setdefault", "pop", "clear", "insert"}
_OF_EVERY_MODULE = set(vars(nn.Module()))


class PassedCode:
    """Collects what objects reach. Each function and each variable is listed under its name."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.parts: dict[str, list[object]] = {}
        self.files: dict[Path, str] = {}
        """Modules that are used as a whole."""
        self._seen: dict[int, object] = {}
        self._counts_weights = True

    def add(self, name: str, one: object, counts_weights: bool = True) -> None:
        """A model's weights do not count. The checkpoint has them, and each launch of a script may draw others."""
        self._counts_weights = counts_weights
        described = self._described(one)
        self.parts.setdefault(name, []).append(described)

    def _described(self, one: Any) -> object:
        if isinstance(one, _PLAIN):
            return repr(one)
        if isinstance(one, torch.Tensor | np.ndarray):
            is_of_objects = isinstance(one, np.ndarray) and one.dtype.hasobject
            return self._described(one.tolist()) if is_of_objects else attributes.content(one)
        is_new = id(one) not in self._seen
        self._seen[id(one)] = one  # kept alive, so that no other object gets its id
        if isinstance(one, FunctionType | type | ModuleType):
            if is_new:
                self._add_definition(one)
            return getattr(one, "__qualname__", one.__name__)
        return self._described(self._contents(one)) if is_new and type(one) is not tuple else self._items(one)

    def _items(self, one: Any) -> object:
        """Python may or may not make equal tuples one object, so each is described anew."""
        return [self._described(item) for item in one] if type(one) is tuple else "as before"

    def _contents(self, one: Any) -> tuple[Any, ...]:
        match one:
            case Mapping():
                return tuple(one.items())
            case list() | tuple():
                return tuple(one)
            case set() | frozenset():
                return tuple(sorted(repr(item) for item in one if isinstance(item, _PLAIN)))
            case partial():
                return one.func, one.args, one.keywords
            case MethodType():
                return one.__func__, one.__self__
            case property():
                return one.fget, one.fset
            case cached_property():
                return (one.func,)
            case staticmethod() | classmethod():
                return (one.__func__,)
            case nn.Module():
                return self._contents_of_module(one)
        members = getattr(one, "__dict__", {})
        if isinstance(one, Namespace | SimpleNamespace) or _is_users_class(type(one)):
            slots = [getattr(one, name, None) for name in getattr(type(one), "__slots__", ())]
            return type(one), members, slots
        # A library's object, such as a logger or a generator, is full of state that says nothing about the run.
        return type(one), members.get("__wrapped__"), one.__name__ if inspect.isroutine(one) else None

    def _contents_of_module(self, module: nn.Module) -> tuple[Any, ...]:
        settings = {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE}
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        weights = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        if not self._counts_weights:
            # Recurrent layers and weight norm keep their weights in attributes too.
            settings = {name: value for name, value in settings.items() if "weight" not in name or np.isscalar(value)}
            weights = []
        return type(module), settings, hooks, weights, dict(module.named_children())

    def _add_definition(self, one: FunctionType | type | ModuleType) -> None:
        if isinstance(one, FunctionType):
            self._add_function(one)
        elif isinstance(one, ModuleType):
            if is_users_file(file := vars(one).get("__file__")) and one.__name__ != "__main__":
                self.files |= files_behind(Path(str(file)).absolute(), one.__name__)
        elif _is_users_class(one):
            members = {name: member for name, member in vars(one).items() if _is_written(name, member)}
            self.add(one.__qualname__, (one.__bases__, sorted(members.items())), self._counts_weights)

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        enclosed = _enclosed(function)
        if code.co_filename.endswith(".py") and not is_users_file(code.co_filename):
            # It may wrap a function or an object of the user's.
            self._described(tuple(value for value in enclosed.values() if callable(value)))
            return
        trees = _trees_of(code.co_filename, code)
        text = [digest_of_tree(tree) for tree in trees] or _instructions(code)
        self.add(function.__qualname__, (text, function.__defaults__, function.__kwdefaults__), self._counts_weights)
        named = {name for inner in _with_inner(code) for name in inner.co_names}
        variables = {name: function.__globals__[name] for name in sorted(named & function.__globals__.keys())}
        for name, value in _values_read(trees, variables | enclosed):
            if isinstance(value, FunctionType | type | ModuleType):
                self.add(function.__qualname__, value, self._counts_weights)
            elif not self._is_the_seed(name, value):
                self.add(name, value, self._counts_weights)
        imports = [name for tree in trees for name in imported_names(tree)]
        for module, file in users_files(imports, function.__globals__.get("__package__") or ""):
            self.files |= files_behind(file, module)

    def _is_the_seed(self, name: str, value: object) -> bool:
        """A script may seed its model with the run's seed. Its runs are still one series."""
        return "seed" in name.lower() and isinstance(value, int | np.integer) and bool(value == self._seed)


def _is_users_class(kind: type) -> bool:
    """A notebook's classes have no file."""
    file = getattr(inspect.getmodule(kind), "__file__", None)
    return kind.__module__ == "__main__" or is_users_file(file)


def _is_written(name: str, member: object) -> bool:
    """Whether a class has that member from its source, and not from Python or from a decorator."""
    if not name.startswith(("__", "_abc_")):
        return True
    # That is how dataclasses name the methods that they generate.
    return isinstance(member, FunctionType) and "__create_fn__" not in member.__code__.co_qualname


def _enclosed(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


@cache
def _trees_of(file: str, code: CodeType) -> list[ast.AST]:
    """A function's source, unless that is missing or has been edited since it was loaded. Lambdas may share a line."""
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
        if Path(file).is_file() and code not in _with_inner(compile(tree, file, "exec", dont_inherit=True)):
            return []
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if _name_and_line(node) == (code.co_name, code.co_firstlineno)]


def _name_and_line(node: ast.AST) -> tuple[str, int] | None:
    if isinstance(node, ast.FunctionDef):
        return node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    return ("<lambda>", node.lineno) if isinstance(node, ast.Lambda) else None


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _instructions(code: CodeType) -> list[object]:
    return [
        (inner.co_code, inner.co_names, [value for value in inner.co_consts if not isinstance(value, CodeType)])
        for inner in _with_inner(code)
    ]


def _values_read(trees: list[ast.AST], variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Of `args.width` it takes only that attribute. What the function itself fills, such as a log, is left out."""
    if not trees:
        yield from variables.items()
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


def _narrowed(use: ast.AST, value: Any, parents: Mapping[ast.AST, ast.AST]) -> tuple[str, Any]:
    match parents[use]:
        case ast.Attribute(attr=name) as parent if _has_attribute(value, name):
            return _narrowed(parent, vars(value)[name], parents)
        case ast.Subscript(slice=ast.Constant(value=key)) as parent if isinstance(value, dict) and key in value:
            return _narrowed(parent, value[key], parents)
    return ast.unparse(use), value


def _has_attribute(value: object, name: str) -> bool:
    """A library's modules are not looked into, since `sys.argv` and `os.environ` differ from launch to launch."""
    members = getattr(value, "__dict__", {})
    if isinstance(value, ModuleType):
        return is_users_file(members.get("__file__")) and name in members
    return not isinstance(value, type) and name in members
