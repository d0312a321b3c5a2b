"""One forward pass of a module on zeros, as a graph. It leaves the module as it was."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mpifed.engine.graph import BufferSlot, FrozenSlot, LayerCall, Unrecognized
from mpifed.engine.recorder import CallRecorder
from mpifed.models.batch_norm import without_tolerance
from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.randomness import global_state, seeded_globally
from mpifed.user_code import attributes

_PLAIN_TYPES = (bool, int, float, str, type(None))


class TracingMode(NamedTuple):
    """The two switches that a forward pass may look at."""

    training: bool
    with_gradients: bool


class TracedPass(NamedTuple):
    """What one forward pass did."""

    calls: list[LayerCall]
    asks_for_sizes: bool
    """A pass that never asks for a tensor's size cannot know how many samples it has."""
    drops_out_of_order: bool
    """As `CallRecorder` has it."""


def frozen_parameters(model: Model) -> dict[FrozenSlot, Tensor]:
    """Return the parameters that never change, with their places when they are laid end to end."""
    frozen: dict[FrozenSlot, Tensor] = {}
    offset = 0
    for name, parameter in model.module.named_parameters():
        if not parameter.requires_grad and name not in model.changing and parameter.dtype == model.dtype:
            frozen[FrozenSlot(name, offset, tuple(parameter.shape))] = parameter
            offset += parameter.numel()
    return frozen


class Tracer:
    """Traces a model in one mode, for samples of one shape."""

    def __init__(self, model: Model, shape: Sequence[int], mode: TracingMode) -> None:
        model.module.train(mode.training)
        self._model = model
        self._shape = shape
        self._mode = mode
        self._slots = _slots_by_id(model)

    def trace(self, samples: int, known: Sequence[LayerCall] = ()) -> TracedPass:
        """Return the calls of a forward pass, or raise Unrecognized. Those `known` from another are not computed."""
        model = self._model
        zero = torch.zeros((), dtype=model.input_dtype, device=model.device)
        inputs = zero.expand(samples, *self._shape) if known else zero.new_zeros(samples, *self._shape)
        with torch.set_grad_enabled(self._mode.with_gradients):
            recorder = CallRecorder(inputs, self._slots, model.dtype, known)
            try:
                with recorder:
                    outputs = model.module(inputs)
            except Exception as error:
                failure = f"it fails on {samples} samples of zeros ({type(error).__name__})"
                raise Unrecognized(recorder.obstacle or failure) from None
        recorder.finish(outputs)
        return TracedPass(recorder.calls, recorder.asks_for_sizes, recorder.drops_out_of_order)

    @contextmanager
    def without_side_effects(self) -> Iterator[None]:
        """Raise Unrecognized if the forward passes within leave anything behind, and undo what they left."""
        model = self._model
        buffers = model.read_buffers()
        try:
            with seeded_globally(0), without_tolerance(model.module), model.keeping_attributes():
                before = _hidden_state(model.module)
                yield
                if _hidden_state(model.module) != before:
                    raise Unrecognized("its forward pass keeps state or draws random numbers of its own")
        finally:
            model.load_buffers(buffers)


def _slots_by_id(model: Model) -> dict[int, Slot]:
    layout = model.layout
    slots = dict(zip(map(id, model.parameters), layout.parameters, strict=True))
    slots |= {id(parameter): slot for slot, parameter in frozen_parameters(model).items()}
    buffers = layout.buffers_of(model.module)
    for slot in (*layout.float_buffers, *layout.integer_buffers):
        slots[id(buffers[slot.name])] = BufferSlot(slot.name, slot.offset, slot.shape)
    return slots


def _hidden_state(module: nn.Module) -> object:
    """Return a value that changes with any layer's attributes or buffers, and with Python's and NumPy's generators.

    torch's generator is left out, since a draw from it shows up as a call.
    """
    identities = [
        {name: value if isinstance(value, _PLAIN_TYPES) else id(value) for name, value in vars(layer).items()}
        for layer in module.modules()
    ]
    contents = [attributes.snapshot(layer) for layer in module.modules()]
    buffers = [(name, id(buffer)) for name, buffer in module.named_buffers()]
    return identities, contents, buffers, global_state(with_torch=False)
