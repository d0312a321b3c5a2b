"""A torch module as a function of flat vectors. What the module itself holds between two uses never matters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mpifed.errors import BadInput
from mpifed.front_end import option
from mpifed.models.caller import Calling
from mpifed.models.layout import Layout, Role
from mpifed.models.state.frozen import FrozenWatch
from mpifed.models.state.plain_attributes import PlainState, plain_state_of
from mpifed.models.state.state_dicts import completed
from mpifed.models.tasks.base import Task


class Buffers(NamedTuple):
    """Two vectors, or for a block two matrices with a row for each client."""

    floats: Tensor
    integers: Tensor

    def repeated(self, rows: int) -> "Buffers":
        return Buffers(self.floats.expand(rows, -1).clone(), self.integers.expand(rows, -1).clone())

    def row(self, number: int) -> "Buffers":
        return Buffers(self.floats[number], self.integers[number])


@dataclass(frozen=True)
class Weights:
    parameters: Tensor
    buffers: Buffers


@dataclass(frozen=True)
class BatchSizes:
    """The numbers of samples that the module may be called with."""

    training: Sequence[int] = range(1, 65)
    evaluation: Sequence[int] = range(1, 65)


@dataclass
class Model:
    module: nn.Module
    task: Task
    dtype: torch.dtype
    input_dtype: torch.dtype
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    send: str = "all"
    personal: frozenset[str] = frozenset()
    caller: Calling = field(default_factory=Calling)
    autocasts: bool = False
    """Whether the forward pass is in bfloat16."""
    streamed_metrics: frozenset[str] = frozenset()
    """The metrics that give a sum and a count."""
    batch_sizes: BatchSizes = field(default_factory=BatchSizes)
    may_keep_state: bool = True
    """False for a built-in network with a built-in loss, which need no watching."""
    changing: frozenset[str] = frozenset()
    """The buffers and frozen parameters that changed in the trial."""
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
        self.layout = Layout(self.module, self.send, self.personal, self.changing)
        self._frozen = FrozenWatch(self.module, self.changing)
        by_name = dict(self.module.named_parameters())  # a scripted module has no get_parameter
        self.parameters = [by_name[slot.name] for slot in self.layout.parameters]
        self._buffer_slots = (self.layout.float_buffers, self.layout.integer_buffers)
        self.has_buffers = any(self._buffer_slots)

    def outputs(self, inputs: Tensor, training: bool, module: Callable[..., Any] | None = None) -> Tensor:
        # Every time: the root's flag says nothing of its layers', and a `train` method may read the bound weights.
        self.module.train(training)
        # A copy, since the module may write to its input and the batch may be used again.
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self.autocasts else nullcontext():
            outputs = self.caller(self.module if module is None else module, inputs.clone()).to(self.dtype)
        # A module that ends in squeeze() drops the batch axis of a single sample.
        return outputs[None] if len(inputs) == 1 and outputs.shape[:1] != (1,) else outputs

    def bind(self, flat: Tensor) -> None:
        """Make the module compute with `flat`.

        On a CPU nothing is copied. cuDNN and oneDNN need each tensor aligned, and a recurrent layer's in one piece, so
        on an accelerator the parameters stay where torch has put them.
        """
        if flat.is_cpu:
            for parameter, slot in zip(self.parameters, self.layout.parameters, strict=True):
                parameter.data = slot.of(flat)
        else:
            torch._foreach_copy_([own.data for own in self.parameters], self.layout.views(flat))

    def read_back(self, flat: Tensor) -> None:
        """After `bind` and a forward pass, in which a module may change its parameters, as a max-norm layer does."""
        pairs = zip(self.parameters, self.layout.parameters, strict=True)
        start, size = flat.data_ptr(), flat.itemsize
        if apart := [(own, slot) for own, slot in pairs if own.data_ptr() != start + slot.offset * size]:
            torch._foreach_copy_([slot.of(flat) for _, slot in apart], [own.data for own, _ in apart])

    @contextmanager
    def updating(self, buffers: Buffers) -> Iterator[None]:
        """The module starts from `buffers`, which afterwards hold what it has made of them."""
        self.load_buffers(buffers)
        self._frozen.start()
        with self.keeping_attributes():
            yield
            for flat, values in zip(buffers, self.read_buffers(), strict=True) if self.has_buffers else ():
                flat.copy_(values)
        self._frozen.check_if_due()

    @contextmanager
    def keeping_attributes(self) -> Iterator[None]:
        """Afterwards, the plain attributes of the module and of the loss are as they were before."""
        before = plain_state_of(self.module, self.task.loss) if self.may_keep_state else PlainState(())
        try:
            yield
        finally:
            before.restore()

    def load_buffers(self, buffers: Buffers) -> None:
        targets = self._named_buffers() if self.has_buffers else {}
        for slots, flat in zip(self._buffer_slots, buffers, strict=True):
            if slots and len(flat) < slots[-1].offset + slots[-1].size:
                raise BadInput(
                    "The checkpoint holds fewer buffers than the model, in which a frozen parameter that changes is a "
                    f"buffer too. Start again with {option('--overwrite')}."
                )
            for slot in slots:
                targets[slot.name].data = slot.of(flat).to(targets[slot.name].dtype, copy=True)

    def weights(self) -> Weights:
        """A copy of what the module holds now."""
        return Weights(torch.cat([parameter.detach().flatten() for parameter in self.parameters]), self.read_buffers())

    def tensors(self, weights: Weights, role: Role) -> dict[str, Tensor]:
        """The state dict's tensors of that role. They are views, good until the model is used again."""
        if self.send == "all":  # the frozen parameters are about to be saved
            self._frozen.check()
        self.bind(weights.parameters)
        self.load_buffers(weights.buffers)
        state = self.module.state_dict()
        return {key: state[key] for key in self.layout.keys(role)}

    def parameters_from(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """The reverse of `tensors`. Frozen parameters among them go into the module."""
        self.bind(self.weights().parameters)  # loading writes in place, so give it a copy
        self.module.load_state_dict(completed(tensors, self.module), strict=False)
        self._frozen.forget()
        return self.weights().parameters

    def read_buffers(self) -> Buffers:
        found = self._named_buffers()
        empty = (torch.zeros(0, dtype=kind, device=self.device) for kind in (self.dtype, torch.int64))
        return Buffers(
            *(
                torch.cat([start, *(found[slot.name].detach().flatten() for slot in slots)])
                for start, slots in zip(empty, self._buffer_slots, strict=True)
            )
        )

    def _named_buffers(self) -> dict[str, Tensor]:
        # Looked up anew each time, since a module may replace a buffer and not change it in place.
        buffers = self.layout.buffers_of(self.module)
        shapes = {slot.name: slot.shape for slots in self._buffer_slots for slot in slots}
        for name in buffers.keys() | shapes.keys():
            if name not in buffers or buffers[name].shape != shapes.get(name):
                raise BadInput(f"The model's buffer {name} changed shape, so it has no average. Give it a fixed one.")
        return buffers
