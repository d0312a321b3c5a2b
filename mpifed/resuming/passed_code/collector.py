"""The walk from a passed object to all the code and the values that it reaches."""

import ast
import dis
import inspect
from argparse import Namespace
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from mpifed.resuming.passed_code.introspection import (
    PLAIN,
    has_no_library_base,
    is_array_or_list_of_arrays,
    is_generated_by_dataclass,
    is_users_class,
    members_of_settings,
    written_members,
)
from mpifed.resuming.passed_code.library_objects import values_in
from mpifed.resuming.passed_code.settings_usage import SettingsUsage, holder_of
from mpifed.storage.variants import MODELS_TENSORS
from mpifed.user_code import attributes
from mpifed.user_code.functions import enclosed_in, instructions, trees_of, values_read, with_inner
from mpifed.user_code.source_code import digest_of_tree, files_behind, imported_names, is_users_file, users_files

_Definition = FunctionType | type | ModuleType
_ATTRIBUTES_OF_EVERY_MODULE = set(vars(nn.Module()))


class _Held(NamedTuple):
    """A value with the variable or attribute that holds it, by which `SettingsUsage` knows it."""

    holder: str | None
    value: Any


class CodeCollector:
    """Describes what objects reach. Each function, class and variable goes under its name, for a message to cite.

    Args:
        seed: The run's seed, which a script may hold too.
        known_usage: The `usage` of an earlier walk. With it, the settings that no function reads are left out.
    """

    def __init__(self, seed: int, known_usage: SettingsUsage | None = None) -> None:
        self.descriptions: dict[str, list[object]] = {}
        self.files: dict[Path, str] = {}
        """The user's modules that count as a whole, with their names."""
        self.usage = SettingsUsage()
        self._seed = seed
        self._known_usage = known_usage
        self._visited: dict[object, object] = {}
        self._counts_weights = True

    def add(self, name: str, value: object, counts_weights: bool) -> None:
        """Walk from a passed object. A model's weights should not count, as each launch of a script may draw others."""
        self._counts_weights = counts_weights
        self._record(name, value)

    def _record(self, name: str, value: object) -> None:
        description = self._describe(value)
        self.descriptions.setdefault(name, []).append(description)

    def _describe(self, value: Any) -> object:
        """Return nested lists of strings and numbers that stand for a value. Definitions are recorded on the way."""
        holder = None
        if isinstance(value, _Held):
            holder, value = value

        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, torch.Tensor | np.ndarray):
            return self._describe_array(value)
        if type(value) is tuple:
            # Python may or may not make equal tuples one object, so each is described anew.
            return [self._describe(item) for item in value]
        if isinstance(value, _Definition):
            if self._is_first_visit(value):
                self._record_definition(value)
            return getattr(value, "__qualname__", value.__name__)

        settings = members_of_settings(value)
        read = None
        if settings and self._known_usage:
            read = self._known_usage.members_read(holder, type(value))
        if not self._is_first_visit(value, read):
            return "as before"
        if settings:
            return self._describe((type(value), self._members_that_count(settings, read)))
        return self._describe(self._contents(value))

    def _describe_array(self, array: torch.Tensor | np.ndarray) -> object:
        if isinstance(array, nn.Parameter) and not self._counts_weights:
            return "a weight"
        if isinstance(array, np.ndarray) and array.dtype.hasobject:
            return self._describe(array.tolist())
        return attributes.content(array)

    def _is_first_visit(self, value: object, read: frozenset[str] | None = None) -> bool:
        """Note a visit. An object of settings is visited again wherever other members of it are read."""
        is_first = (id(value), read) not in self._visited
        self._visited[id(value), read] = value  # kept alive, so that no other object gets its id
        return is_first

    def _members_that_count(self, members: Mapping[str, Any], read: Collection[str] | None) -> tuple[Any, ...]:
        """Return the members that are read, with their names. If `read` is None, all count, at every depth."""
        counted = []
        for name, value in members.items():
            if self._is_incidental(name, value):
                continue
            if read is None:
                counted.append((name, _Held(None, value)))
            elif name in read:
                counted.append((name, _Held(name, value)))
        return tuple(counted)

    def _is_incidental(self, name: str, value: object) -> bool:
        """Return whether a value is the run's seed or a device. Runs that differ only in those are one series."""
        if name.rpartition(".")[2] == "device":
            return isinstance(value, str | int | torch.device)
        return "seed" in name.lower() and isinstance(value, int | np.integer) and bool(value == self._seed)

    def _contents(self, value: Any) -> tuple[Any, ...]:
        """Return what the walk goes on to from a container, a wrapper or an instance."""
        match value:
            case Mapping():
                return tuple(value.items())
            case list() | tuple():
                return tuple(value)
            case set() | frozenset():
                return tuple(sorted(repr(item) for item in value if isinstance(item, PLAIN)))
            case partial():
                return value.func, value.args, value.keywords
            case MethodType():
                return value.__func__, value.__self__
            case property():
                return value.fget, value.fset
            case cached_property():
                return (value.func,)
            case staticmethod() | classmethod():
                return (value.__func__,)
            case nn.Module():
                return self._contents_of_layer(value)

        cls = type(value)
        members = getattr(value, "__dict__", {})
        if isinstance(value, Namespace | SimpleNamespace) or is_users_class(cls):
            slots = [getattr(value, name, None) for name in getattr(cls, "__slots__", ())]
            return cls, self._members_that_count(members, read=members), slots
        if inspect.isroutine(value) or "__wrapped__" in members:
            return cls, members.get("__wrapped__"), getattr(value, "__name__", None)
        return cls, values_in(value)

    def _contents_of_layer(self, layer: nn.Module) -> tuple[Any, ...]:
        members = {name: value for name, value in vars(layer).items() if name not in _ATTRIBUTES_OF_EVERY_MODULE}
        hooks = [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
        if self._counts_weights:
            weights = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
        else:
            weights = []
            tensors = {name: value for name, value in members.items() if is_array_or_list_of_arrays(value)}
            members = {name: value for name, value in members.items() if name not in tensors}
            self._record_plain_tensors(layer, tensors)
        children = dict(layer.named_children())
        return type(layer), self._members_that_count(members, read=members), hooks, weights, children

    def _record_plain_tensors(self, layer: nn.Module, tensors: Mapping[str, Any]) -> None:
        """Record the tensors in a model's attributes under a name of their own, since each seed may draw others."""
        # Weight norm, spectral norm and pruning keep the weight that they derive in an attribute.
        derived = {name.rpartition("_")[0] for name in layer._parameters if name.endswith(("_v", "_orig"))}
        for name in sorted(tensors.keys() - derived):
            position = len(self.descriptions.get(MODELS_TENSORS, ()))
            self._record(MODELS_TENSORS, (position, tensors[name]))

    def _record_definition(self, definition: _Definition) -> None:
        if isinstance(definition, FunctionType):
            self._record_function(definition)
        elif isinstance(definition, ModuleType):
            file = vars(definition).get("__file__")
            if is_users_file(file) and definition.__name__ != "__main__":
                self.files |= files_behind(Path(str(file)).absolute(), definition.__name__)
        elif is_users_class(definition):
            self._record_class(definition)

    def _record_class(self, cls: type) -> None:
        members = written_members(cls)
        if self._known_usage and has_no_library_base(cls):
            # It may be a class of settings, whose members are their defaults.
            for name, member in list(members.items()):
                is_unread = isinstance(member, PLAIN) and not self._known_usage.may_read(name)
                if is_unread or self._is_incidental(name, member):
                    del members[name]
        self._record(cls.__qualname__, (cls.__bases__, sorted(members.items())))

    def _record_function(self, function: FunctionType) -> None:
        code = function.__code__
        if is_generated_by_dataclass(function):
            return
        if code.co_filename.endswith(".py") and not is_users_file(code.co_filename):
            self._record_wrapped_by(function)
            return

        trees = trees_of(code.co_filename, code)
        self.usage.learn_from(trees, function.__qualname__)
        body = [digest_of_tree(tree) for tree in trees] or instructions(code)
        self._record(function.__qualname__, (body, function.__defaults__, function.__kwdefaults__))
        self._record_variables_read(function, trees)

        imports = [name for tree in trees for name in imported_names(tree)]
        package = function.__globals__.get("__package__") or ""
        for module, file in users_files(imports, package):
            self.files |= files_behind(file, module)

    def _record_wrapped_by(self, library_function: FunctionType) -> None:
        """Walk on to the user's functions and objects that a library's function may enclose."""
        enclosed = enclosed_in(library_function).values()
        description = self._describe(tuple(filter(callable, enclosed)))
        if library_function.__module__ == "__main__":  # the factory that api/objects.py makes for a passed object
            self.descriptions.setdefault(library_function.__qualname__, []).append(description)

    def _record_variables_read(self, function: FunctionType, trees: list[ast.AST]) -> None:
        variables = _globals_named_in(function) | enclosed_in(function)
        for expression, value in values_read(trees, variables):
            name = ast.unparse(expression)
            if isinstance(value, _Definition):
                self._record(function.__qualname__, value)
            elif not self._is_incidental(name, value):
                self._record(name, _Held(holder_of(expression, function.__qualname__), value))


def _globals_named_in(function: FunctionType) -> dict[str, Any]:
    names = {
        instruction.argval
        for code in with_inner(function.__code__)
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
