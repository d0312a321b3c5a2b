"""Watching what a module's forward pass really does, whatever its classes are called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.randomness import global_state, seeded_globally

_QUESTIONS = {"size", "dim", "__len__", "shape", "ndim", "dtype", "device", "is_contiguous"}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_PLAIN = (bool, int, float, str, type(None))


class NotAChain(Exception):
    """The message finishes the sentence "The model is no chain of known layers, because ..."."""


@dataclass(frozen=True)
class Call:
    """One function, applied to the previous one's result. Parameters appear as their slots."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    before: tuple[int, ...]
    after: tuple[int, ...]


def trace(model: Model, shape: Sequence[int], samples: int, training: bool) -> list[Call]:
    """The calls of one forward pass, if they form a chain that nothing else can affect."""
    module = model.module.train(training)
    inputs = torch.zeros(samples, *shape, dtype=model.dtype, device=model.device)
    recorder = _Recorder(model, inputs)
    with seeded_globally(0), torch.enable_grad():
        before = _hidden_state(module)
        try:
            with recorder:
                outputs = module(inputs)
        except Exception as error:
            raise NotAChain(f"it fails on {samples} samples of zeros ({type(error).__name__})") from None
        if _hidden_state(module) != before:
            raise NotAChain("its forward pass keeps state or draws random numbers of its own")
    if recorder.obstacle or outputs is not recorder.latest:
        raise NotAChain(recorder.obstacle or "its layers do not form one chain")
    return recorder.calls


def _hidden_state(module: nn.Module) -> object:
    attributes = [
        {name: value if isinstance(value, _PLAIN) else id(value) for name, value in vars(layer).items()}
        for layer in module.modules()
    ]
    return attributes, global_state(with_torch=False)  # draws from torch show up as calls


class _Recorder(TorchFunctionMode):
    def __init__(self, model: Model, inputs: Tensor) -> None:
        super().__init__()
        self.latest, self.obstacle = inputs, ""
        self.calls: list[Call] = []
        self._slots = {
            id(parameter): slot for parameter, slot in zip(model.parameters, model.layout.parameters, strict=True)
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func.__self__ if func.__name__ == "__get__" else func, "__name__", "")  # type: ignore[attr-defined]
        result = func(*args, **kwargs)
        if name not in _QUESTIONS and not self.obstacle:
            try:
                self._record(name.strip("_"), args, kwargs, result)
            except NotAChain as reason:  # kept for later, since the module might catch it
                self.obstacle = str(reason)
        return result

    def _record(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        if not torch.is_grad_enabled():
            raise NotAChain("it has a backward pass of its own, or a part without gradients")
        if not args or args[0] is not self.latest or not isinstance(result, Tensor):
            raise NotAChain(f"its {name} is not one link of a chain of layers")
        if result.shape[:1] != self.latest.shape[:1] or result.dtype != self.latest.dtype:
            raise NotAChain(f"its {name} mixes samples or changes their type")
        before, after = tuple(self.latest.shape[1:]), tuple(result.shape[1:])
        if name in _RESHAPES:
            self.calls.append(Call("reshape", (), {}, before, after))
        else:
            options = {key: self._plain(name, value) for key, value in kwargs.items() if key != "inplace"}
            self.calls.append(Call(name, tuple(self._plain(name, arg) for arg in args[1:]), options, before, after))
        self.latest = result

    def _plain(self, name: str, value: Any) -> Slot | Any:
        if isinstance(value, list | tuple):
            return tuple(self._plain(name, item) for item in value)
        if isinstance(value, Tensor) and id(value) not in self._slots:
            raise NotAChain(f"its {name} uses a tensor that is not a trainable parameter")
        return self._slots[id(value)] if isinstance(value, Tensor) else value
