"""Dropout under `vmap`. A client's masks come from its own key, whoever shares its block."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from mpifed.ragged import Array

aten: Any = torch.ops.aten
_DROPOUT = (aten.bernoulli.p, aten.bernoulli_.float, aten.native_dropout.default)
"""What every kind of dropout becomes under `vmap`, which puts the clients on the first axis."""


class DrawsByClient(TorchDispatchMode):
    """Draws each client's row of a mask from a stream of its own, which costs a launch a client.

    It lies below `vmap`, and so also meets the dropout inside attention. It moves the device's default generator.
    """

    def __init__(self, keys: Array, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._keys: list[int] = keys.tolist()
        self._states: dict[int, Tensor] = {}
        self._generator = torch.default_generator
        if device.type != "cpu":
            self._generator = getattr(torch, device.type).default_generators[device.index]

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*args, **kwargs)
        if operation not in _DROPOUT or kwargs.get("generator") is not None or len(args[0]) != len(self._keys):
            raise NotImplementedError(f"{operation.overloadpacket} draws for all clients at once")

        values, *options = args
        results = []
        for client, key in enumerate(self._keys):
            if client in self._states:
                self._generator.set_state(self._states[client])
            else:
                self._generator.manual_seed(key)
            results.append(operation(values[client], *options, **kwargs))
            self._states[client] = self._generator.get_state()
        if operation is aten.bernoulli_.float:
            return values
        if isinstance(results[0], Tensor):
            return torch.stack(results)
        return tuple(torch.stack(pieces) for pieces in zip(*results, strict=True))
