"""The code behind objects that are passed from Python.

Their script or notebook also holds what may change, such as `rounds`. So only what an object reaches counts: its
functions and classes, and the values that those read.
"""

import ast
import dis
import inspect
from argparse import Namespace
from collections.abc import Mapping
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from mpifed.resuming.library_objects import values_in
from mpifed.resuming.settings_read import SettingsRead, holder_of
from mpifed.storage.variants import MODELS_TENSORS
from mpifed.user_code import attributes
from mpifed.user_code.functions import enclosed_in, instructions, trees_of, values_read, with_inner
from mpifed.user_code.source_code import digest_of_tree, files_behind, imported_names, is_users_file, users_files

_PLAIN = Number | str | bytes | range | slice | Enum | PurePath | np.generic | np.dtype | torch.dtype | None
_OF_EVERY_MODULE = set(vars(nn.Module()))


class _Held(NamedTuple):
    holder: str | None
    value: Any


class PassedCode:
    """Collects what objects reach. Each function and each variable is listed under its name."""

    def __init__(self, seed: int, read: SettingsRead | None = None) -> None:
        """With `read`, which an earlier collection has `found`, settings that no function reads are left out."""
        self._seed = seed
        self._read = read
        self.found = SettingsRead()
        self.parts: dict[str, list[object]] = {}
        self.files: dict[Path, str] = {}
        """Modules that are used as a whole."""
        self._seen: dict[object, object] = {}
        self._counts_weights = True

    def add(self, name: str, one: object, counts_weights: bool = True) -> None:
        """A model's weights do not count. The checkpoint has them, and each launch of a script may draw others."""
        self._counts_weights = counts_weights
        described = self._described(one)
        self.parts.setdefault(name, []).append(described)

    def _described(self, one: Any) -> object:
        holder, one = one if isinstance(one, _Held) else (None, one)
        if isinstance(one, _PLAIN):
            return repr(one)
        if isinstance(one, nn.Parameter) and not self._counts_weights:
            return "a weight"
        if isinstance(one, torch.Tensor | np.ndarray):
            is_of_objects = isinstance(one, np.ndarray) and one.dtype.hasobject
            return self._described(one.tolist()) if is_of_objects else attributes.content(one)
        members = _members_of_settings(one)
        read = self._read.members(holder, type(one)) if self._read and members else None
        is_new = (id(one), read) not in self._seen
        self._seen[id(one), read] = one  # kept alive, so that no other object gets its id
        if isinstance(one, FunctionType | type | ModuleType):
            if is_new:
                self._add_definition(one)
            return getattr(one, "__qualname__", one.__name__)
        if is_new and members:
            return self._described((type(one), self._counted(members, read)))
        return self._described(self._contents(one)) if is_new and type(one) is not tuple else self._items(one)

    def _counted(self, members: Mapping[str, Any], read: frozenset[str] | None) -> tuple[Any, ...]:
        return tuple(
            (name, _Held(None if read is None else name, value))
            for name, value in members.items()
            if (read is None or name in read) and not self._is_incidental(name, value)
        )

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
            return type(one), self._counted(members, frozenset(members)), slots
        if inspect.isroutine(one) or "__wrapped__" in members:
            return type(one), members.get("__wrapped__"), getattr(one, "__name__", None)
        return type(one), values_in(one)

    def _contents_of_module(self, module: nn.Module) -> tuple[Any, ...]:
        settings = {name: value for name, value in vars(module).items() if name not in _OF_EVERY_MODULE}
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        weights = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        if not self._counts_weights:
            # Weight norm, spectral norm and pruning keep the weight that they derive in an attribute.
            derived = {name.rpartition("_")[0] for name in module._parameters if name.endswith(("_v", "_orig"))}
            tensors = {name: value for name, value in settings.items() if _is_array(value)}
            settings = {name: value for name, value in settings.items() if name not in tensors}
            for name in sorted(tensors.keys() - derived):
                self.add(MODELS_TENSORS, (len(self.parts.get(MODELS_TENSORS, ())), tensors[name]), counts_weights=False)
            weights = []
        return type(module), self._counted(settings, frozenset(settings)), hooks, weights, dict(module.named_children())

    def _add_definition(self, one: FunctionType | type | ModuleType) -> None:
        if isinstance(one, FunctionType):
            self._add_function(one)
        elif isinstance(one, ModuleType):
            if is_users_file(file := vars(one).get("__file__")) and one.__name__ != "__main__":
                self.files |= files_behind(Path(str(file)).absolute(), one.__name__)
        elif _is_users_class(one):
            members = {name: member for name, member in vars(one).items() if _is_written(name, member)}
            if self._read and _is_all_users(one):
                members = {name: member for name, member in members.items() if self._may_matter(name, member)}
            self.add(one.__qualname__, (one.__bases__, sorted(members.items())), self._counts_weights)

    def _may_matter(self, name: str, member: object) -> bool:
        """A class of settings has their defaults as members."""
        is_unread = isinstance(member, _PLAIN) and self._read is not None and not self._read.may_read(name)
        return not is_unread and not self._is_incidental(name, member)

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        if _is_generated(function):
            return
        enclosed = enclosed_in(function)
        if code.co_filename.endswith(".py") and not is_users_file(code.co_filename):
            # It may wrap a function or an object of the user's.
            wrapped = self._described(tuple(value for value in enclosed.values() if callable(value)))
            if function.__module__ == "__main__":  # the factory that stands for an object which is made already
                self.parts.setdefault(function.__qualname__, []).append(wrapped)
            return
        trees = trees_of(code.co_filename, code)
        self.found.is_complete &= bool(trees)
        for tree in trees:
            self.found.add(tree, function.__qualname__)
        text = [digest_of_tree(tree) for tree in trees] or instructions(code)
        self.add(function.__qualname__, (text, function.__defaults__, function.__kwdefaults__), self._counts_weights)
        steps = [step for inner in with_inner(code) for step in dis.get_instructions(inner)]
        named = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        variables = {name: function.__globals__[name] for name in sorted(named & function.__globals__.keys())}
        for use, value in values_read(trees, variables | enclosed):
            name = ast.unparse(use)
            if isinstance(value, FunctionType | type | ModuleType):
                self.add(function.__qualname__, value, self._counts_weights)
            elif not self._is_incidental(name, value):
                self.add(name, _Held(holder_of(use, function.__qualname__), value), self._counts_weights)
        imports = [name for tree in trees for name in imported_names(tree)]
        for module, file in users_files(imports, function.__globals__.get("__package__") or ""):
            self.files |= files_behind(file, module)

    def _is_incidental(self, name: str, value: object) -> bool:
        """A script may seed its model with the run's seed, and choose a device. Its runs are still one series."""
        if name.rpartition(".")[2] == "device":
            return isinstance(value, str | int | torch.device)
        return "seed" in name.lower() and isinstance(value, int | np.integer) and bool(value == self._seed)


def _is_array(value: object) -> bool:
    """Or a list of them."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, torch.Tensor | np.ndarray)


def _is_users_class(kind: type) -> bool:
    """A notebook's classes have no file."""
    file = getattr(inspect.getmodule(kind), "__file__", None)
    return kind.__module__ == "__main__" or is_users_file(file)


def _is_all_users(kind: type) -> bool:
    """Whether no library's code reads its members."""
    return all(base in (*Namespace.__mro__, SimpleNamespace) or _is_users_class(base) for base in kind.__mro__)


def _members_of_settings(one: Any) -> Mapping[str, Any]:
    """Empty unless it is one of the things in which scripts keep their settings."""
    if isinstance(one, dict):
        return one if all(isinstance(key, str) for key in one) else {}
    if isinstance(one, tuple):
        return dict(zip(getattr(one, "_fields", ()), one, strict=False))
    if callable(one) or not _is_all_users(type(one)):
        return {}
    slots = [name for base in type(one).__mro__ for name in getattr(base, "__slots__", ()) if name[:2] != "__"]
    return {**getattr(one, "__dict__", {}), **{name: getattr(one, name, None) for name in slots}}


def _is_written(name: str, member: object) -> bool:
    """Whether a class has that member from its source, and not from Python or from a decorator."""
    if not name.startswith(("__", "_abc_")):
        return True
    return isinstance(member, FunctionType) and not _is_generated(member)


def _is_generated(function: FunctionType) -> bool:
    """That is how dataclasses name the methods that they generate."""
    return "__create_fn__" in function.__code__.co_qualname
