"""A torch module as a function of flat vectors.

One module serves all clients of a rank. Each use first gives it the client's parameters and buffers, so what it holds
between two uses never matters.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mpifed.errors import BadInput
from mpifed.front_end import option
from mpifed.models.caller import Caller
from mpifed.models.layout import Layout, Role, Slot
from mpifed.models.state.frozen import FrozenGuard
from mpifed.models.state.plain_attributes import SavedAttributes, save_attributes
from mpifed.models.state.state_dicts import completed
from mpifed.models.tasks.base import Task


class Buffers(NamedTuple):
    """A model's buffers as two vectors, or a block's as two matrices with a row for each client."""

    floats: Tensor
    integers: Tensor

    def repeated(self, rows: int) -> "Buffers":
        """Return a block with a copy of these buffers in each row."""
        return Buffers(self.floats.expand(rows, -1).clone(), self.integers.expand(rows, -1).clone())

    def row(self, number: int) -> "Buffers":
        """Return a view of one client's buffers in a block."""
        return Buffers(self.floats[number], self.integers[number])


@dataclass(frozen=True)
class Weights:
    """All of one model that training can change."""

    parameters: Tensor
    buffers: Buffers


@dataclass(frozen=True)
class BatchSizes:
    """The numbers of samples that the module may be called with."""

    training: Sequence[int] = range(1, 65)
    evaluation: Sequence[int] = range(1, 65)


@dataclass
class Model:
    """A module with its task, its layout in flat vectors, and what its trials have found out about it."""

    module: nn.Module
    task: Task
    dtype: torch.dtype
    input_dtype: torch.dtype
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    send: str = "all"
    """As `model.send`."""
    personal: frozenset[str] = frozenset()
    """The tensors that stay on the clients."""
    static: frozenset[str] = frozenset()
    """Under `model.static_norm`, the buffers that are measured for each evaluation."""
    caller: Caller = field(default_factory=Caller)
    autocasts: bool = False
    """Whether the forward pass is in bfloat16."""
    batch_sizes: BatchSizes = field(default_factory=BatchSizes)
    may_keep_state: bool = True
    """Whether plain attributes must be put back after each use. mpifed's own networks and losses keep none."""

    # What building it and trying it have shown
    streamed_metrics: frozenset[str] = frozenset()
    """The metrics that give a sum and a count, and so need not see a whole set at once."""
    changing: frozenset[str] = frozenset()
    """The buffers and frozen parameters that training changes."""
    unsaved: frozenset[str] = frozenset()
    """The changing buffers that the outputs depend on, and that the state dict leaves out."""
    random_frozen: frozenset[str] = frozenset()
    """The frozen parameters that are not sent, and that the factory draws at random."""
    random_unsaved: frozenset[str] = frozenset()
    """The attributes and buffers that are drawn at random, that the outputs depend on, and that no state dict has."""
    set_by_init: frozenset[str] = frozenset()
    """The frozen parameters to which `model.init` gave other values."""

    def __post_init__(self) -> None:
        self.module.to(self.device)
        self.layout = Layout(self.module, self.send, self.personal, self.changing, self.static)
        by_name = dict(self.module.named_parameters())  # a scripted module has no get_parameter
        self.parameters = [by_name[slot.name] for slot in self.layout.parameters]
        """The module's own trainable parameters, in the layout's order."""
        self._buffer_slots = (self.layout.float_buffers, self.layout.integer_buffers)
        self._buffer_shapes = {slot.name: slot.shape for slots in self._buffer_slots for slot in slots}
        self.has_buffers = bool(self._buffer_shapes)
        self._frozen_guard = FrozenGuard(self.module, ignored=self.changing)

    # Computing

    def outputs(self, inputs: Tensor, training: bool, module: Callable[..., Any] | None = None) -> Tensor:
        """Return the outputs for a batch, with a row for each sample. `module` is called in place of the own one."""
        # The mode is set every time: the root's flag says nothing of its layers', and `train` may read the weights.
        self.module.train(training)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self.autocasts else nullcontext():
            # It gets a copy, since it may write to its input and the batch may be used again.
            outputs = self.caller(self.module if module is None else module, inputs.clone()).to(self.dtype)
        if len(inputs) == 1 and outputs.shape[:1] != (1,):
            return outputs[None]  # a module that ends in squeeze() has dropped the batch axis
        return outputs

    @contextmanager
    def updating(self, buffers: Buffers) -> Iterator[None]:
        """Use the module for one client. It starts from `buffers`, which afterwards hold what it has made of them."""
        self.load_buffers(buffers)
        self._frozen_guard.arm()
        with self.keeping_attributes():
            yield
            if self.has_buffers:
                for flat, values in zip(buffers, self.read_buffers(), strict=True):
                    flat.copy_(values)
        self._frozen_guard.check_if_due()

    @contextmanager
    def keeping_attributes(self) -> Iterator[None]:
        """Afterwards, put the plain attributes of the module and of the loss back as they were."""
        saved = save_attributes(self.module, self.task.loss) if self.may_keep_state else SavedAttributes(())
        try:
            yield
        finally:
            saved.restore()

    # Between the vectors and the module

    def bind(self, flat: Tensor) -> None:
        """Make the module compute with the parameters in `flat`.

        On a CPU nothing is copied. cuDNN and oneDNN need each tensor aligned, and a recurrent layer's in one piece, so
        on an accelerator the parameters stay where torch has put them.
        """
        if flat.is_cpu:
            for parameter, slot in zip(self.parameters, self.layout.parameters, strict=True):
                parameter.data = slot.of(flat)
        else:
            torch._foreach_copy_([parameter.data for parameter in self.parameters], self.layout.views(flat))

    def read_back(self, flat: Tensor) -> None:
        """Bring the bound `flat` up to date. A forward pass may change its parameters, as a max-norm layer does."""
        start = flat.data_ptr()
        itemsize = flat.itemsize
        elsewhere = [
            (parameter, slot)
            for parameter, slot in zip(self.parameters, self.layout.parameters, strict=True)
            if parameter.data_ptr() != start + slot.offset * itemsize
        ]
        if elsewhere:
            views = [slot.of(flat) for _, slot in elsewhere]
            torch._foreach_copy_(views, [parameter.data for parameter, _ in elsewhere])

    def load_buffers(self, buffers: Buffers) -> None:
        """Give the module a copy of those buffers."""
        if not self.has_buffers:
            return
        own = self._own_buffers()
        for slots, flat in zip(self._buffer_slots, buffers, strict=True):
            if slots and len(flat) < slots[-1].offset + slots[-1].size:
                raise BadInput(
                    "The checkpoint holds fewer buffers than the model, in which a frozen parameter that changes is a "
                    f"buffer too. Start again with {option('--overwrite')}."
                )
            for slot in slots:
                buffer = own[slot.name]
                buffer.data = slot.of(flat).to(buffer.dtype, copy=True)

    def read_buffers(self) -> Buffers:
        """Return a copy of the buffers that the module holds now."""
        own = self._own_buffers()

        def flattened(slots: list[Slot], dtype: torch.dtype) -> Tensor:
            empty = torch.zeros(0, dtype=dtype, device=self.device)  # it sets the type, even with no slots
            return torch.cat([empty, *(own[slot.name].detach().flatten() for slot in slots)])

        floats = flattened(self.layout.float_buffers, self.dtype)
        integers = flattened(self.layout.integer_buffers, torch.int64)
        return Buffers(floats, integers)

    def weights(self) -> Weights:
        """Return a copy of the parameters and the buffers that the module holds now."""
        parameters = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        return Weights(parameters, self.read_buffers())

    def _own_buffers(self) -> dict[str, Tensor]:
        """Look the buffers up anew, since a module may replace one and not change it in place."""
        buffers = self.layout.buffers_of(self.module)
        for name in buffers.keys() | self._buffer_shapes.keys():
            if name not in buffers or buffers[name].shape != self._buffer_shapes.get(name):
                raise BadInput(f"The model's buffer {name} changed shape, so it has no average. Give it a fixed one.")
        return buffers

    # Between the vectors and a state dict

    def tensors(self, weights: Weights, role: Role) -> dict[str, Tensor]:
        """Return the state dict's tensors of that role. They are views, good until the model is used again."""
        if self.send == "all":  # the frozen parameters are about to be saved
            self._frozen_guard.check()
        self.bind(weights.parameters)
        self.load_buffers(weights.buffers)
        state = self.module.state_dict()
        return {key: state[key] for key in self.layout.keys(role)}

    def parameters_from(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return the vector of parameters in a state dict's tensors. Frozen ones among them go into the module."""
        self.bind(self.weights().parameters)  # loading writes in place, so it gets a copy
        self.module.load_state_dict(completed(tensors, self.module), strict=False)
        self._frozen_guard.disarm()
        return self.weights().parameters
