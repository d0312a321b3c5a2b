"""Watching which torch functions a module's forward pass really calls, whatever its classes are named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mpifed.engine.graph import BufferSlot, LayerCall, Unrecognized
from mpifed.models.layout import Slot

_SIZE_QUERIES = {"size", "__len__", "shape", "numel"}
_QUERIES = {*_SIZE_QUERIES, "dim", "ndim", "dtype", "device", "is_contiguous"}
_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
_CONVERSIONS = {"float", "double", "long", "clone"}
"""These count as reshapes, as long as they keep the type."""
_MAY_GIVE_VIEWS = {"reshape", "getitem", "permute", "transpose", "expand", "dropout"}
_SYNONYMS = {"iadd": "add", "radd": "add", "concat": "cat", "concatenate": "cat"}
_TORCHS_MODULES = {None, "torch", "torch._tensor", "torch._C._nn", "torch.nn.functional"}
"""Where the known functions are from. A tensor's native methods name no module."""


class _Value(NamedTuple):
    """A tensor that the pass has computed."""

    tensor: Tensor
    """It is held so that no other tensor takes its id."""
    number: int
    memory: int
    """The number of the first value whose memory it may share."""
    version: int
    """torch's count of the writes to it. It also counts those of native code, which the recorder does not see."""


class CallRecorder(TorchFunctionMode):
    """Sees each torch function that is called within it.

    It notes the first obstacle and lets the pass go on, since the module might catch an exception.
    Calls that are `known` from another pass are not computed, so that a large batch takes no longer than a small one.
    """

    def __init__(
        self, inputs: Tensor, slots: Mapping[int, Slot], dtype: torch.dtype, known: Sequence[LayerCall]
    ) -> None:
        """`slots` has the module's tensors by their ids, and `dtype` is the type of its parameters."""
        super().__init__()
        self.calls: list[LayerCall] = []
        self.latest = inputs
        """The result of the last call."""
        self.obstacle = ""
        self.asks_for_sizes = False
        self.drops_out_of_order = False
        """Whether dropout met a tensor whose memory is not in the order of its axes, as its mask then is not."""
        self._slots = slots
        self._dtype = dtype
        self._known = known
        self._samples = len(inputs)
        self._with_gradients = torch.is_grad_enabled()
        self._values = {id(inputs): _Value(inputs, number=0, memory=0, version=inputs._version)}
        self._counter: Slot | None = None
        """The buffer in which a BatchNorm has just counted the batch that it is about to normalize."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name_of(func)
        if name in _SIZE_QUERIES:
            self.asks_for_sizes = True
        if name in _QUERIES or self.obstacle:
            return func(*args, **kwargs)
        if self._counts_a_batch(name, args, kwargs):
            self._counter = self._slots[id(args[0])]
            return args[0]
        try:
            call = self._describe(name, args, kwargs)
        except Unrecognized as obstacle:
            self.obstacle = str(obstacle)
            return func(*args, **kwargs)

        first = args[0][0] if call.name == "cat" else args[0]
        is_in_place = _is_in_place(name, kwargs)
        if call.name == "dropout" and not first.is_contiguous():
            self.drops_out_of_order = True
        result = self._result_without_computing(name, call, first, is_in_place)
        if result is None:
            result = func(*args, **kwargs)
        if result is first and not is_in_place:
            result = result.view(result.shape)  # The input keeps its own number.
        self._record(name, call, first, result, is_in_place)
        return result

    def finish(self, outputs: object) -> None:
        """Raise Unrecognized unless the calls so far form a graph, all of which goes into these outputs."""
        if self.obstacle:
            raise Unrecognized(self.obstacle)
        if self._counter:
            raise Unrecognized(f"it changes its buffer {self._counter.name}")
        if outputs is not self.latest:
            raise Unrecognized("it returns something other than the result of its last layer")
        self._number_of("output", outputs)
        read = {value for call in self.calls for value in call.inputs}
        for number, call in enumerate(self.calls[:-1], start=1):
            if number not in read:
                raise Unrecognized(f"it does not use the result of its {call.name}")

    def _counts_a_batch(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Return whether the call is BatchNorm's `num_batches_tracked.add_(1)`."""
        if name != "add_" or kwargs or self._counter or type(args[1]) is not int or args[1] != 1:
            return False
        slot = self._slots.get(id(args[0]))
        return isinstance(slot, BufferSlot) and slot.shape == () and args[0].dtype == torch.int64

    def _describe(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> LayerCall:
        """Return the call, still without the shape of its output."""
        name = name.strip("_")
        name = _SYNONYMS.get(name, name)
        if torch.is_grad_enabled() != self._with_gradients:
            raise Unrecognized("it has a backward pass of its own, or a part without gradients")
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            raise Unrecognized("it has hooks on the tensors that its backward pass reads")
        if not args:
            raise Unrecognized(f"it uses {name} without a layer's output as its first argument")
        taken = 2 if name == "add" else 1
        operands = args[0] if name == "cat" else args[:taken]
        inputs = tuple(self._number_of(name, operand) for operand in operands)
        input_shape = tuple(operands[0].shape[1:])
        if name in ("add", "cat") and not _fit_together(name, operands):
            raise Unrecognized(f"its {name} broadcasts, or mixes types")

        options = {key: self._with_slots(name, value) for key, value in kwargs.items() if key != "inplace"}
        if name == "cat":
            options["shapes"] = tuple(tuple(operand.shape[1:]) for operand in operands)
        if self._counter:
            if name != "batch_norm":
                raise Unrecognized(f"it changes its buffer {self._counter.name}")
            options["counter"] = self._counter
            self._counter = None
        if name in _RESHAPES or name in _CONVERSIONS:
            return LayerCall("reshape", inputs, (), {}, input_shape, ())
        return LayerCall(name, inputs, self._with_slots(name, args[taken:]), options, input_shape, ())

    def _number_of(self, name: str, operand: object) -> int:
        if id(operand) not in self._values:
            raise Unrecognized(f"its {name} takes something that is no layer's output, or that was since overwritten")
        value = self._values[id(operand)]
        if value.tensor._version != value.version:
            raise Unrecognized(f"its {name} takes something that native code has overwritten")
        return value.number

    def _with_slots(self, name: str, value: Any) -> Any:
        """Return an argument with each of the module's tensors replaced by its slot, and each list by a tuple."""
        if isinstance(value, list | tuple):
            if name == "getitem" and isinstance(value, list):  # As an index, a list is no tuple.
                raise Unrecognized("it indexes by a list")
            return tuple(self._with_slots(name, item) for item in value)
        if isinstance(value, slice):
            return slice(*self._with_slots(name, (value.start, value.stop, value.step)))
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._slots:
            raise Unrecognized(f"it uses {name} with a tensor that is no parameter")
        return self._slots[id(value)]

    def _result_without_computing(self, name: str, call: LayerCall, first: Tensor, is_in_place: bool) -> Tensor | None:
        """Return a tensor with the shape of the call's result, or None if torch must compute it."""
        if call.name == "batch_norm" and not self._known:
            return first.clone()  # torch would refuse one sample, and change the statistics.
        if call.name == "reshape":
            # The other reshapes are views, which cost nothing.
            return first if self._known and name in ("contiguous", "clone") else None
        if len(self.calls) >= len(self._known):
            return None
        seen = self._known[len(self.calls)]
        if seen != replace(call, output_shape=seen.output_shape):
            return None
        if is_in_place:
            return first
        zero = first.new_zeros((), dtype=self._dtype if call.name == "embedding" else None)
        return zero.expand(self._samples, *seen.output_shape)

    def _record(self, name: str, call: LayerCall, first: Tensor, result: Any, is_in_place: bool) -> None:
        if not isinstance(result, Tensor):
            self.obstacle = f"it uses {call.name}"
            return
        dtype = self._dtype if call.name == "embedding" else first.dtype
        if result.shape[:1] != (self._samples,) or result.dtype != dtype:
            self.obstacle = f"its {call.name} mixes samples or changes their type"
            return

        self.calls.append(replace(call, output_shape=tuple(result.shape[1:])))
        self.latest = result
        number = len(self.calls)
        shares_memory = is_in_place or (call.name in _MAY_GIVE_VIEWS and name != "clone")
        memory = self._values[id(first)].memory if shares_memory else number
        if is_in_place:
            # Whether a view of it changes too depends on the memory's format, so none may be read again.
            self._values = {key: value for key, value in self._values.items() if value.memory != memory}
        self._values[id(result)] = _Value(result, number, memory, result._version)


def _name_of(function: Any) -> str:
    """Return a function's name, with its module unless it is torch's own. Another's `gelu` may compute anything."""
    if function.__name__ == "__get__":  # That is how reading a property, such as `x.shape`, arrives.
        function = function.__self__
    name = getattr(function, "__name__", "")
    module = getattr(function, "__module__", None)
    return name if module in _TORCHS_MODULES else f"{module}.{name}"


def _is_in_place(name: str, kwargs: Mapping[str, Any]) -> bool:
    return name == "__iadd__" or (name.endswith("_") and not name.endswith("__")) or bool(kwargs.get("inplace"))


def _fit_together(name: str, operands: Sequence[Tensor]) -> bool:
    """Return whether a sum's terms have one shape, or the parts of a concatenation one number of axes."""
    first = operands[0]
    if name == "add":
        return len(operands) == 2 and operands[1].shape == first.shape and operands[1].dtype == first.dtype
    return all(operand.ndim == first.ndim and operand.dtype == first.dtype for operand in operands)
