"""Putting a module's plain attributes back, so that nothing in them passes from one client to the next."""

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

OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_SCALARS = (bool, int, float, str, type(None))
MOST_VALUES = 2**16
"""A larger array or container is taken for a table that is only read. Copying it for each job would be slow."""


def layers_of(loss: object) -> list[Any]:
    return list(loss.modules()) if isinstance(loss, nn.Module) else [loss]


def plain_state_of(module: nn.Module, loss: object) -> "PlainState":
    """No client owns the buffers of a loss, so they are put back too."""
    buffers = SimpleNamespace(by_layer=[getattr(layer, "_buffers", None) for layer in layers_of(loss)])
    return PlainState([*module.modules(), *layers_of(loss), buffers])


class PlainState:
    """What the attributes of some objects hold now, down to the contents of their containers and arrays."""

    def __init__(self, owners: Iterable[object]) -> None:
        self._undoings: list[Callable[[], object]] = []
        self._seen: set[int] = set()
        for owner in owners:
            if hasattr(owner, "__dict__"):
                self._remember_attributes(owner)

    def restore(self) -> None:
        for undo in self._undoings:
            undo()

    def _remember_attributes(self, owner: object) -> None:
        attributes = vars(owner)
        self._undoings.append(partial(_refill, attributes, dict(attributes)))
        for name in attributes.keys() - OF_EVERY_MODULE:
            self._remember(attributes[name])

    def _remember(self, value: Any) -> None:
        if isinstance(value, _SCALARS) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, dict | list | set | deque | tuple):
            self._remember_container(value)
        elif undo := _undoing(value):
            self._undoings.append(undo)
        elif is_record(type(value)) and hasattr(value, "__dict__"):  # type: ignore[arg-type]
            self._remember_attributes(value)

    def _remember_container(self, container: Any) -> None:
        if len(container) > MOST_VALUES:
            return
        if type(container).__module__ in ("builtins", "collections") and not isinstance(container, tuple):
            self._undoings.append(partial(_refill, container, container.copy()))
        for item in container.values() if isinstance(container, dict) else container:
            self._remember(item)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict | set):
        container.update(contents)
    else:
        container.extend(contents)


def _undoing(value: object) -> Callable[[], object] | None:
    """Return the call that puts an array or a random generator back as it is now."""
    match value:
        case nn.Parameter():
            return None
        case Tensor() if value.layout == torch.strided and value.is_contiguous() and value.numel() <= MOST_VALUES:
            # Autograd does not notice a write to `data`, and a backward pass may still be to come.
            return None if value.is_inference() else partial(value.data.copy_, value.detach().clone())
        case np.ndarray() if value.flags.writeable and value.size <= MOST_VALUES:
            return partial(np.copyto, value, value.copy())
        case torch.Generator() | np.random.RandomState():
            return partial(value.set_state, value.get_state())  # type: ignore[arg-type]
        case np.random.Generator():
            return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
        case random.Random() if not isinstance(value, random.SystemRandom):
            return partial(value.setstate, value.getstate())
    return None


@cache
def is_record(kind: type) -> bool:
    """Whether it is a class of the user's own. A library's object, such as a logger, is shared with other code."""
    if kind is SimpleNamespace:
        return True
    if issubclass(kind, type | nn.Module) or kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return "site-packages" not in file and not file.startswith(sysconfig.get_path("purelib"))
