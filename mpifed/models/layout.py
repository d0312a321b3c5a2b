"""A module's tensors by name: the role of each, and its place in the flat vectors that are trained and averaged."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Role(Enum):
    """What becomes of an entry of the state dict."""

    SHARED = auto()
    """It is checkpointed. It also travels, unless it is personal, and then the server keeps its first value."""
    CONSTANT = auto()
    """Everyone has it from the start, so it is only fingerprinted."""


@dataclass(frozen=True)
class Slot:
    """Where one tensor lies in a flat vector."""

    name: str
    offset: int
    shape: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _strides(self) -> tuple[int, ...]:
        return torch.empty(self.shape, device="meta").stride()

    def of(self, flat: Tensor) -> Tensor:
        """Return a view of the tensor in a vector, or in each row of a block."""
        start = flat.storage_offset() + self.offset
        if flat.ndim == 2:
            return flat.as_strided((flat.size(0), *self.shape), (flat.stride(0), *self._strides), start)
        return flat.as_strided(self.shape, self._strides, start)


class VectorSizes(NamedTuple):
    """A number of values for each of the three flat vectors."""

    parameters: int
    floats: int
    integers: int


class SentTensor(NamedTuple):
    """One tensor of a transfer."""

    name: str
    """As a parameter or a buffer. It is empty for anything else in a state dict."""
    shape: tuple[int, ...]
    value_bytes: int


class Layout:
    """Packs a module into three vectors: its trainable parameters, its float buffers and its integer buffers.

    Each vector has the shared tensors first, and the `personal` ones last. `changing` names the buffers and frozen
    parameters that training changes. Such a parameter counts as a buffer. The `static` buffers are never sent.
    """

    def __init__(
        self,
        module: nn.Module,
        send: str = "all",
        personal: frozenset[str] = frozenset(),
        changing: frozenset[str] = frozenset(),
        static: frozenset[str] = frozenset(),
    ) -> None:
        self.personal = personal
        self._parameters_as_buffers = [name for name, _ in module.named_parameters() if name in changing]
        parameters = dict(module.named_parameters())
        buffers = self.buffers_of(module)

        # The vectors
        self.parameters = self._pack(item for item in parameters.items() if item[1].requires_grad)
        self.float_buffers = self._pack(item for item in buffers.items() if item[1].is_floating_point())
        self.integer_buffers = self._pack(item for item in buffers.items() if not item[1].is_floating_point())
        self.size = _total_size(self.parameters)
        """The number of trainable values, the personal ones included."""
        self.shared_parameters = self._shared(self.parameters)
        self.shared_sizes = VectorSizes(
            parameters=_total_size(self.shared_parameters),
            floats=_total_size(self._shared(self.float_buffers)),
            integers=_total_size(self._shared(self.integer_buffers)),
        )
        shared_floats = [slot.name for slot in self._shared(self.float_buffers)]
        self.running_statistics = [name for name in shared_floats if name in changing and _is_running_statistic(name)]
        """The statistics that clients measure and send. A frozen BatchNorm has none."""

        # The state dict, in which a tied tensor has several keys and is known to the vectors by its first
        entries = {key: value for key, value in module.state_dict(keep_vars=True).items() if isinstance(value, Tensor)}
        names_by_id = {id(tensor): name for name, tensor in (parameters | buffers).items()}
        first_names = {key: names_by_id.get(id(tensor)) for key, tensor in entries.items()}
        self.first_names = first_names
        frozen_ids = {
            id(tensor) for name, tensor in parameters.items() if not (tensor.requires_grad or name in changing)
        }
        frozen_keys = {key for key, tensor in entries.items() if id(tensor) in frozen_ids}
        constant_keys = frozen_keys if send == "trainable" else set()
        self._roles = {key: Role.CONSTANT if key in constant_keys else Role.SHARED for key in entries}
        self.offsets_from_end = self._offsets_from_end(first_names)
        """For each key in a vector: that vector's name, and how far from its end the tensor starts."""

        # A transfer
        staying = personal | static
        travelling = [key for key in self.keys(Role.SHARED) if first_names[key] not in staying]
        once_each = {id(entries[key]): key for key in travelling}.values()
        sent = travelling if send == "all" else once_each  # a whole state dict repeats a tied tensor
        self.sent = [
            SentTensor(first_names[key] or "", tuple(entries[key].shape), entries[key].itemsize) for key in sent
        ]
        self.sent_bytes = sum(entries[key].nbytes for key in sent)
        self.repeated_bytes_sent = self.sent_bytes - sum(entries[key].nbytes for key in once_each)
        """The bytes of tied tensors under their further keys."""
        self.frozen_bytes_sent = sum(entries[key].nbytes for key in sent if key in frozen_keys)

    def buffers_of(self, module: nn.Module) -> dict[str, Tensor]:
        """Return the module's buffers, and the frozen parameters that count as such."""
        buffers = dict(module.named_buffers())
        if self._parameters_as_buffers:
            parameters = dict(module.named_parameters())
            buffers |= {name: parameters[name] for name in self._parameters_as_buffers}
        return buffers

    def views(self, flat: Tensor) -> list[Tensor]:
        """Return a view of each trainable parameter in a vector, or in each row of a block."""
        return [slot.of(flat) for slot in self.parameters]

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Return such views by name. They allow any leading axes and strides, and autograd follows them."""
        leading = rows.shape[:-1]
        return {
            slot.name: rows.narrow(-1, slot.offset, slot.size).view(leading + slot.shape) for slot in self.parameters
        }

    def keys(self, role: Role) -> list[str]:
        """Return the state dict's keys that have that role."""
        return [key for key, its_role in self._roles.items() if its_role is role]

    def _pack(self, named_tensors: Iterable[tuple[str, Tensor]]) -> list[Slot]:
        personal_last = sorted(named_tensors, key=lambda item: item[0] in self.personal)
        slots = []
        offset = 0
        for name, tensor in personal_last:
            slots.append(Slot(name, offset, tuple(tensor.shape)))
            offset += tensor.numel()
        return slots

    def _shared(self, slots: list[Slot]) -> list[Slot]:
        return [slot for slot in slots if slot.name not in self.personal]

    def _offsets_from_end(self, first_names: Mapping[str, str | None]) -> dict[str, tuple[str, int]]:
        """Count from the end, so that an offset also holds in a client's state, which has only the personal part."""
        vectors = {"parameters": self.parameters, "floats": self.float_buffers, "integers": self.integer_buffers}
        by_name = {}
        for vector, slots in vectors.items():
            size = _total_size(slots)
            for slot in slots:
                by_name[slot.name] = (vector, size - slot.offset)
        return {key: by_name[name] for key, name in first_names.items() if name in by_name}


def _total_size(slots: Iterable[Slot]) -> int:
    return sum(slot.size for slot in slots)


def _is_running_statistic(name: str) -> bool:
    return name.rpartition(".")[2].startswith("running_")
