"""Watching what a module's forward pass really does, whatever its classes are called."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.randomness import global_state, seeded_globally
from mpifed.user_code import attributes

_SIZES = {"size", "__len__", "shape"}
_QUESTIONS = {*_SIZES, "dim", "ndim", "dtype", "device", "is_contiguous"}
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


class TracingMode(NamedTuple):
    training: bool
    with_gradients: bool


class TracedPass(NamedTuple):
    calls: list[Call]
    asks_for_sizes: bool
    """If it does not, it cannot know how many samples it has."""


@contextmanager
def without_side_effects(model: Model) -> Iterator[None]:
    """Trace within this. A forward pass that leaves anything behind is no chain."""
    with seeded_globally(0), model.keeping_attributes():
        before = _hidden_state(model.module)
        yield
        if _hidden_state(model.module) != before:
            raise NotAChain("its forward pass keeps state or draws random numbers of its own")


def trace(
    model: Model, shape: Sequence[int], samples: int, mode: TracingMode, known: Sequence[Call] = ()
) -> TracedPass:
    """The calls of one forward pass, if they form a chain that nothing else can affect.

    Calls that are `known` from another pass are not computed, so that a large batch takes no longer than a small one.
    """
    zero = torch.zeros((), dtype=model.dtype, device=model.device)
    inputs = zero.expand(samples, *shape) if known else zero.new_zeros(samples, *shape)
    recorder = _Recorder(model, inputs, mode, known)
    try:
        with torch.set_grad_enabled(mode.with_gradients), recorder:
            outputs = model.module(inputs)
    except Exception as error:
        raise NotAChain(f"it fails on {samples} samples of zeros ({type(error).__name__})") from None
    if recorder.obstacle or outputs is not recorder.latest:
        raise NotAChain(recorder.obstacle or "its layers do not form one chain")
    return TracedPass(recorder.calls, recorder.asks_for_sizes)


def _hidden_state(module: nn.Module) -> object:
    identities = [
        {name: value if isinstance(value, _PLAIN) else id(value) for name, value in vars(layer).items()}
        for layer in module.modules()
    ]
    contents = [attributes.snapshot(layer) for layer in module.modules()]
    return identities, contents, global_state(with_torch=False)  # draws from torch show up as calls


class _Recorder(TorchFunctionMode):
    def __init__(self, model: Model, inputs: Tensor, mode: TracingMode, known: Sequence[Call]) -> None:
        super().__init__()
        self.latest, self.obstacle = inputs, ""
        self.calls: list[Call] = []
        self.asks_for_sizes = False
        self._mode = mode
        self._known = known
        self._zero = inputs.new_zeros(())
        self._slots = {
            id(parameter): slot for parameter, slot in zip(model.parameters, model.layout.parameters, strict=True)
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func.__self__ if func.__name__ == "__get__" else func, "__name__", "")  # type: ignore[attr-defined]
        self.asks_for_sizes |= name in _SIZES
        if name in _QUESTIONS or self.obstacle:
            return func(*args, **kwargs)
        try:
            call = self._described(name.strip("_"), args, kwargs)
        except NotAChain as reason:  # kept for later, since the module might catch it
            self.obstacle = str(reason)
            return func(*args, **kwargs)
        result = self._stand_in(name, call)
        if result is None:
            result = func(*args, **kwargs)
        if not isinstance(result, Tensor):
            self.obstacle = f"its {call.name} is not one link of a chain of layers"
        elif result.shape[:1] != self.latest.shape[:1] or result.dtype != self.latest.dtype:
            self.obstacle = f"its {call.name} mixes samples or changes their type"
        else:
            self.calls.append(Call(call.name, call.args, call.kwargs, call.before, tuple(result.shape[1:])))
            self.latest = result
        return result

    def _described(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """The call, without the shape of its result yet."""
        if torch.is_grad_enabled() != self._mode.with_gradients:
            raise NotAChain("it has a backward pass of its own, or a part without gradients")
        if not args or args[0] is not self.latest:
            raise NotAChain(f"its {name} is not one link of a chain of layers")
        before = tuple(self.latest.shape[1:])
        if name in _RESHAPES:
            return Call("reshape", (), {}, before, ())
        options = {key: self._plain(name, value) for key, value in kwargs.items() if key != "inplace"}
        return Call(name, tuple(self._plain(name, arg) for arg in args[1:]), options, before, ())

    def _stand_in(self, name: str, call: Call) -> Tensor | None:
        """A tensor with the shape of a known call's result, and no memory of its own."""
        if call.name == "reshape":  # the others are views, which cost nothing
            return self.latest if self._known and name == "contiguous" else None
        for seen in self._known:
            if (seen.name, seen.before, seen.args, seen.kwargs) == (call.name, call.before, call.args, call.kwargs):
                return self._zero.expand(len(self.latest), *seen.after)
        return None

    def _plain(self, name: str, value: Any) -> Slot | Any:
        if isinstance(value, list | tuple):
            return tuple(self._plain(name, item) for item in value)
        if isinstance(value, Tensor) and id(value) not in self._slots:
            raise NotAChain(f"its {name} uses a tensor that is not a trainable parameter")
        return self._slots[id(value)] if isinstance(value, Tensor) else value
