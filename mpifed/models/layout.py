"""A module's tensors by name: the role of each, and its place in the flat vectors that are trained and averaged."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import torch
from torch import Tensor, nn


class Role(Enum):
    SHARED = auto()
    """It is checkpointed, and travels unless it is personal. The server then keeps its first value."""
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
        """A view of the tensor in a vector, or in each row of a block."""
        shape, strides = self.shape, self._strides
        if flat.ndim == 2:
            shape, strides = (flat.size(0), *shape), (flat.stride(0), *strides)
        return flat.as_strided(shape, strides, flat.storage_offset() + self.offset)


class Layout:
    """Each vector has the shared tensors first, and the personal ones last.

    `changing` names the buffers and frozen parameters that training changes. Such a parameter counts as a buffer.
    """

    def __init__(
        self,
        module: nn.Module,
        send: str = "all",
        personal: frozenset[str] = frozenset(),
        changing: frozenset[str] = frozenset(),
    ) -> None:
        self.parameters_as_buffers = [name for name, _ in module.named_parameters() if name in changing]
        parameters, buffers = (
            sorted(pairs, key=lambda pair: pair[0] in personal)
            for pairs in (module.named_parameters(), self.buffers_of(module).items())
        )
        self.parameters = _packed(pair for pair in parameters if pair[1].requires_grad)
        """The trainable ones."""
        self.float_buffers = _packed(pair for pair in buffers if pair[1].is_floating_point())
        self.integer_buffers = _packed(pair for pair in buffers if not pair[1].is_floating_point())
        vectors = {"parameters": self.parameters, "floats": self.float_buffers, "integers": self.integer_buffers}
        sizes = {name: sum(slot.size for slot in slots) for name, slots in vectors.items()}
        self.size, self.personal = sizes["parameters"], personal
        self.shared_parameters = [slot for slot in self.parameters if slot.name not in personal]
        self.shared_sizes = [
            sum(slot.size for slot in slots if slot.name not in personal) for slots in vectors.values()
        ]

        tensors = {key: value for key, value in module.state_dict(keep_vars=True).items() if isinstance(value, Tensor)}
        still = {id(tensor) for name, tensor in parameters if not (tensor.requires_grad or name in changing)}
        frozen = {key for key, value in tensors.items() if id(value) in still}
        self.roles = {key: Role.CONSTANT if send == "trainable" and key in frozen else Role.SHARED for key in tensors}
        """By the state dict's keys."""
        first_names = {id(tensor): name for name, tensor in (*parameters, *buffers)}
        names = {key: first_names.get(id(tensor)) for key, tensor in tensors.items()}
        places = {slot.name: (name, sizes[name] - slot.offset) for name, slots in vectors.items() for slot in slots}
        self.offsets_from_end = {key: places[name] for key, name in names.items() if name in places}
        """By the state dict's keys: the vector, and how far from its end the tensor starts."""
        travelling = [key for key in self.keys(Role.SHARED) if names[key] not in personal]
        # A whole state dict holds a tied tensor once for each of its names.
        sent = {key if send == "all" else id(tensors[key]): key for key in travelling}.values()
        self.sent_bytes = sum(tensors[key].nbytes for key in sent)
        once_each = {id(tensors[key]): tensors[key].nbytes for key in travelling}
        self.repeated_bytes_sent = self.sent_bytes - sum(once_each.values())
        """Those of tied tensors under their further names."""
        self.frozen_bytes_sent = sum(tensors[key].nbytes for key in sent if key in frozen)
        sent_floats = [slot.name for slot in self.float_buffers if slot.name not in personal]
        self.running_statistics = [name for name in sent_floats if name in changing and _is_running(name)]
        """Those that clients measure and send. A frozen BatchNorm has none."""

    def buffers_of(self, module: nn.Module) -> dict[str, Tensor]:
        parameters = dict(module.named_parameters()) if self.parameters_as_buffers else {}
        return dict(module.named_buffers()) | {name: parameters[name] for name in self.parameters_as_buffers}

    def views(self, flat: Tensor) -> list[Tensor]:
        """Of the trainable parameters."""
        return [slot.of(flat) for slot in self.parameters]

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Likewise by name, for any leading axes and strides."""
        lead = rows.shape[:-1]
        return {slot.name: rows.narrow(-1, slot.offset, slot.size).view(lead + slot.shape) for slot in self.parameters}

    def keys(self, role: Role) -> list[str]:
        return [key for key, its_role in self.roles.items() if its_role is role]


def _is_running(name: str) -> bool:
    return name.rpartition(".")[2].startswith("running_")


def _packed(tensors: Iterable[tuple[str, Tensor]]) -> list[Slot]:
    slots, offset = [], 0
    for name, tensor in tensors:
        slots.append(Slot(name, offset, tuple(tensor.shape)))
        offset += tensor.numel()
    return slots
