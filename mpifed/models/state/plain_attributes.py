"""Putting a module's plain attributes back, so that nothing in them passes from one client to the next.

An attribute is plain if it is no parameter, buffer or layer. No state dict has it, and no client owns it.
"""

import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))
"""The attributes in which every module keeps its parameters, buffers, layers and hooks."""
MOST_VALUES = 2**16
"""A larger array or container is taken for a table that is only read. Copying it for each job would be slow."""
_IMMUTABLE = (bool, int, float, str, type(None))

Undo = Callable[[], object]


class SavedAttributes:
    """What the attributes of some objects hold now, down to the contents of their containers and arrays.

    Each container and array is restored in place, so that whatever else refers to it sees the old contents too.
    """

    def __init__(self, owners: Iterable[object]) -> None:
        self._undos: list[Undo] = []
        self._seen: set[int] = set()
        for owner in owners:
            if hasattr(owner, "__dict__"):
                self._save_attributes(owner)

    def restore(self) -> None:
        """Put everything back. This may be done any number of times."""
        for undo in self._undos:
            undo()

    def _save_attributes(self, owner: object) -> None:
        attributes = vars(owner)
        self._undos.append(partial(_refill, attributes, dict(attributes)))
        for name in attributes.keys() - TORCH_ATTRIBUTES:
            self._save(attributes[name])

    def _save(self, value: Any) -> None:
        if isinstance(value, _IMMUTABLE) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, dict | list | set | deque | tuple):
            self._save_container(value)
            return
        undo = _undo_for(value)
        if undo:
            self._undos.append(undo)
        elif is_users_object(value):
            self._save_attributes(value)

    def _save_container(self, container: Any) -> None:
        if len(container) > MOST_VALUES:
            return
        # A subclass from elsewhere may not allow refilling.
        is_standard = type(container).__module__ in ("builtins", "collections")
        if is_standard and not isinstance(container, tuple):
            self._undos.append(partial(_refill, container, container.copy()))
        items = container.values() if isinstance(container, dict) else container
        for item in items:
            self._save(item)


def save_attributes(module: nn.Module, loss: object) -> SavedAttributes:
    """Save the plain attributes of a module and of its loss. No client owns a loss's buffers, so those go along."""
    loss_layers = layers_of(loss)
    loss_buffers = SimpleNamespace(by_layer=[getattr(layer, "_buffers", None) for layer in loss_layers])
    return SavedAttributes([*module.modules(), *loss_layers, loss_buffers])


def layers_of(loss: object) -> list[Any]:
    """Return the layers of a loss that is a module, and else the loss alone."""
    return list(loss.modules()) if isinstance(loss, nn.Module) else [loss]


def is_users_object(value: object) -> bool:
    """Say whether its attributes belong to the model. A library's object, such as a logger, is shared with others."""
    value_class: type = type(value)
    return _is_users_class(value_class) and hasattr(value, "__dict__")


@cache
def _is_users_class(value_class: type) -> bool:
    if value_class is SimpleNamespace:
        return True
    package = value_class.__module__.partition(".")[0]
    if issubclass(value_class, type | nn.Module) or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(value_class.__module__), "__file__", None) or ""
    is_installed = "site-packages" in file or file.startswith(sysconfig.get_path("purelib"))
    return not is_installed


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict | set):
        container.update(contents)
    else:
        container.extend(contents)


def _undo_for(value: object) -> Undo | None:
    """Return the call that puts an array or a random generator back as it is now."""
    match value:
        case nn.Parameter():
            return None
        case Tensor() if _is_small_and_writable(value):
            # Autograd does not notice a write to `data`, and a backward pass may still be to come.
            return partial(value.data.copy_, value.detach().clone())
        case np.ndarray() if value.flags.writeable and value.size <= MOST_VALUES:
            return partial(np.copyto, value, value.copy())
        case torch.Generator() | np.random.RandomState():
            return partial(value.set_state, value.get_state())  # type: ignore[arg-type]
        case np.random.Generator():
            return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
        case random.Random() if not isinstance(value, random.SystemRandom):
            return partial(value.setstate, value.getstate())
    return None


def _is_small_and_writable(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and tensor.is_contiguous()
    return is_dense and tensor.numel() <= MOST_VALUES and not tensor.is_inference()
