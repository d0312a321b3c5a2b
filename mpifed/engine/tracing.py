"""Watching which torch functions a module's forward pass really calls, whatever its classes are named."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mpifed.models.model import Model
from mpifed.randomness import global_state, seeded_globally
from mpifed.user_code import attributes

_SIZE_QUERIES = {"size", "__len__", "shape"}
_QUERIES = {*_SIZE_QUERIES, "dim", "ndim", "dtype", "device", "is_contiguous"}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_PLAIN_TYPES = (bool, int, float, str, type(None))


class NotAChain(Exception):
    """The message finishes the sentence "The model is no chain of known layers, because ..."."""


@dataclass(frozen=True)
class LayerCall:
    """One torch function, applied to the previous one's result. Among its arguments, a parameter is its `Slot`."""

    name: str
    args: tuple[Any, ...]
    """The positional arguments after the input."""
    options: Mapping[str, Any]
    """The keyword arguments."""
    input_shape: tuple[int, ...]
    """The shape of one sample, as `output_shape` is."""
    output_shape: tuple[int, ...]


class TracingMode(NamedTuple):
    """The two switches that a forward pass may look at."""

    training: bool
    with_gradients: bool


class TracedPass(NamedTuple):
    """What one forward pass did."""

    calls: list[LayerCall]
    asks_for_sizes: bool
    """A pass that never asks for a tensor's size cannot know how many samples it has."""


@contextmanager
def without_side_effects(model: Model) -> Iterator[None]:
    """Raise NotAChain if the forward passes within leave anything behind, and undo what they left."""
    with seeded_globally(0), model.keeping_attributes():
        before = _hidden_state(model.module)
        yield
        if _hidden_state(model.module) != before:
            raise NotAChain("its forward pass keeps state or draws random numbers of its own")


def trace(
    model: Model, shape: Sequence[int], samples: int, mode: TracingMode, known: Sequence[LayerCall] = ()
) -> TracedPass:
    """Return the calls of a forward pass on zeros, or raise NotAChain unless they form one closed chain.

    Calls that are `known` from another pass are not computed, so that a large batch takes no longer than a small one.
    """
    zero = torch.zeros((), dtype=model.dtype, device=model.device)
    inputs = zero.expand(samples, *shape) if known else zero.new_zeros(samples, *shape)
    recorder = _CallRecorder(model, inputs, mode, known)
    try:
        with torch.set_grad_enabled(mode.with_gradients), recorder:
            outputs = model.module(inputs)
    except Exception as error:
        raise NotAChain(f"it fails on {samples} samples of zeros ({type(error).__name__})") from None
    if recorder.obstacle:
        raise NotAChain(recorder.obstacle)
    if outputs is not recorder.latest:
        raise NotAChain("its layers do not form one chain")
    return TracedPass(recorder.calls, recorder.asks_for_sizes)


def _hidden_state(module: nn.Module) -> object:
    """Return a value that changes with any layer's attributes, and with Python's and NumPy's generators.

    torch's generator is left out, since a draw from it shows up as a call.
    """
    identities = [
        {name: value if isinstance(value, _PLAIN_TYPES) else id(value) for name, value in vars(layer).items()}
        for layer in module.modules()
    ]
    contents = [attributes.snapshot(layer) for layer in module.modules()]
    return identities, contents, global_state(with_torch=False)


def _name_of(function: Any) -> str:
    """Return a torch function's name. Reading a property, such as `x.shape`, arrives as that property's `__get__`."""
    if function.__name__ == "__get__":
        function = function.__self__
    return getattr(function, "__name__", "")


class _CallRecorder(TorchFunctionMode):
    """Sees each torch function that is called within it.

    It notes the first obstacle and lets the pass go on, since the module might catch an exception.
    """

    def __init__(self, model: Model, inputs: Tensor, mode: TracingMode, known: Sequence[LayerCall]) -> None:
        super().__init__()
        self.calls: list[LayerCall] = []
        self.latest = inputs
        """The end of the chain so far."""
        self.obstacle = ""
        self.asks_for_sizes = False
        self._mode = mode
        self._known = known
        self._zero = inputs.new_zeros(())
        self._slots = dict(zip(map(id, model.parameters), model.layout.parameters, strict=True))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name_of(func)
        if name in _SIZE_QUERIES:
            self.asks_for_sizes = True
        if name in _QUERIES or self.obstacle:
            return func(*args, **kwargs)
        try:
            call = self._describe(name.strip("_"), args, kwargs)
        except NotAChain as obstacle:
            self.obstacle = str(obstacle)
            return func(*args, **kwargs)
        result = self._known_result(name, call)
        if result is None:
            result = func(*args, **kwargs)
        self._extend_chain(call, result)
        return result

    def _describe(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> LayerCall:
        """Return the call, still without the shape of its output."""
        if torch.is_grad_enabled() != self._mode.with_gradients:
            raise NotAChain("it has a backward pass of its own, or a part without gradients")
        if not args or args[0] is not self.latest:
            raise NotAChain(f"its {name} is not one link of a chain of layers")
        input_shape = tuple(self.latest.shape[1:])
        if name in _RESHAPES:
            return LayerCall("reshape", (), {}, input_shape, ())
        options = {key: self._with_slots(name, value) for key, value in kwargs.items() if key != "inplace"}
        return LayerCall(name, self._with_slots(name, args[1:]), options, input_shape, ())

    def _known_result(self, name: str, call: LayerCall) -> Tensor | None:
        """Return a tensor with the shape of a known call's result and no memory of its own, or else None."""
        if call.name == "reshape":
            # The other reshapes are views, which cost nothing.
            return self.latest if self._known and name == "contiguous" else None
        wanted = (call.name, call.input_shape, call.args, call.options)
        for seen in self._known:
            if (seen.name, seen.input_shape, seen.args, seen.options) == wanted:
                return self._zero.expand(len(self.latest), *seen.output_shape)
        return None

    def _extend_chain(self, call: LayerCall, result: Any) -> None:
        if not isinstance(result, Tensor):
            self.obstacle = f"its {call.name} is not one link of a chain of layers"
        elif result.shape[:1] != self.latest.shape[:1] or result.dtype != self.latest.dtype:
            self.obstacle = f"its {call.name} mixes samples or changes their type"
        else:
            self.calls.append(LayerCall(call.name, call.args, call.options, call.input_shape, tuple(result.shape[1:])))
            self.latest = result

    def _with_slots(self, name: str, value: Any) -> Any:
        """Return an argument with each parameter replaced by its slot, and each list by a tuple."""
        if isinstance(value, list | tuple):
            return tuple(self._with_slots(name, item) for item in value)
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._slots:
            raise NotAChain(f"its {name} uses a tensor that is not a trainable parameter")
        return self._slots[id(value)]
