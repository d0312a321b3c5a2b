"""A module under `torch.vmap`, in which each client has its own parameters, buffers, samples and random draws."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpifed.engine.vmapped.draws import DrawsByClient
from mpifed.engine.vmapped.gradients import GradientsAsAlone
from mpifed.engine.vmapped.plain_forms import PlainOuterProducts, plain_attention, plain_recurrence
from mpifed.models.layout import Slot
from mpifed.models.model import Buffers, Model
from mpifed.ragged import Array
from mpifed.randomness import global_state, streams_set_aside

_Named = dict[str, Tensor]
_LONGEST_REASON = 160


def first_sentence(error: Exception) -> str:
    """Return the start of one of torch's messages, which go on with advice that does not apply."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line.partition(". ")[0].rstrip(".")[:_LONGEST_REASON]


class Unshareable(Exception):
    """Clients cannot share the module's operations. The message says why, and nothing of theirs has been changed."""


class Group(NamedTuple):
    """Clients whose batches have the same number of samples. Each field has a row for each."""

    rows: slice | Tensor
    """Where they stand in their block."""
    parameters: Tensor
    buffers: Buffers
    inputs: Tensor
    targets: Tensor
    keys: Array | None
    """They are None in evaluation."""


class VmappedModule:
    """Only the forward pass is under `vmap`. The clients' losses are independent, so one backward pass serves all."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._layout = model.layout
        self._buffer_dtypes = {name: buffer.dtype for name, buffer in model.layout.buffers_of(model.module).items()}
        is_recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in model.module.modules())
        self._recurrence = plain_recurrence if is_recurrent else nullcontext

    def outputs(self, group: Group) -> Tensor:
        """Return the outputs, as [clients, samples, ...]."""
        with self._running(group):
            outputs, _ = self._forward(group, self._parameters(group), lambda outputs, targets: outputs)
        return outputs

    @torch.enable_grad()
    def differentiate(self, group: Group) -> tuple[Tensor, Tensor, Buffers]:
        """Return each client's flat gradient, its mean loss, and its buffers after the pass."""
        if any(parameter._backward_hooks for parameter in self._model.parameters):
            raise Unshareable("a parameter has a backward hook")
        parameters = self._parameters(group)
        with self._running(group):
            losses, buffers = self._forward(group, parameters, self._model.task.mean_loss)
            with PlainOuterProducts():  # type: ignore[no-untyped-call]
                gradients = torch.autograd.grad(losses.sum(), parameters, materialize_grads=True)
        clients = len(losses)
        flat = torch.cat([gradient.reshape(clients, -1) for gradient in gradients], dim=1)
        floats = _flattened(buffers, self._layout.float_buffers, like=group.buffers.floats)
        integers = _flattened(buffers, self._layout.integer_buffers, like=group.buffers.integers)
        return flat, losses.detach().reshape(clients), Buffers(floats, integers)

    def _parameters(self, group: Group) -> list[Tensor]:
        """Return copies, since a GPU's kernels need each tensor to be aligned."""
        views = self._layout.views(group.parameters)
        return [view.detach().clone(memory_format=torch.contiguous_format).requires_grad_() for view in views]

    def _buffers(self, group: Group) -> _Named:
        """Return copies, each in the module's own type."""
        slots_by_vector = (self._layout.float_buffers, self._layout.integer_buffers)
        return {
            slot.name: slot.of(block).to(self._buffer_dtypes[slot.name], copy=True).contiguous()
            for slots, block in zip(slots_by_vector, group.buffers, strict=True)
            for slot in slots
        }

    def _forward(
        self, group: Group, parameters: list[Tensor], result_of: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, _Named]:
        """Return `result_of(outputs, targets)` for each client, and the buffers afterwards."""
        model = self._model

        def one_client(tensors: _Named, inputs: Tensor, targets: Tensor) -> tuple[Tensor, _Named]:
            given = dict(tensors)
            outputs = model.outputs(inputs, group.keys is not None, partial(_call_with, model.module, tensors))
            if any(tensors[name] is not given[name] for name in named_parameters):
                raise Unshareable("the model replaces its own parameters")
            return result_of(outputs, targets), {name: tensors[name] for name in self._buffer_dtypes}

        named_parameters = {slot.name: values for slot, values in zip(self._layout.parameters, parameters, strict=True)}
        keys = np.zeros(len(group.inputs), np.uint64) if group.keys is None else group.keys
        all_clients = torch.vmap(one_client, randomness="different")
        with DrawsByClient(keys, model.device), GradientsAsAlone():
            results: tuple[Tensor, _Named] = all_clients(
                named_parameters | self._buffers(group), group.inputs, group.targets
            )
        if any(values._version for values in parameters):
            raise Unshareable("the model writes to its own parameters")
        return results

    @contextmanager
    def _running(self, group: Group) -> Iterator[None]:
        """Keep the module and the generators as they are, and raise Unshareable for whatever `vmap` cannot do."""
        guarded = self._model.updating(Buffers(*map(torch.clone, group.buffers.row(0))))
        with streams_set_aside(), guarded, plain_attention(), self._recurrence(), warnings.catch_warnings():
            # For an operation that it has no rule for, vmap loops over the clients, and says so.
            warnings.filterwarnings("ignore", "There is a performance drop")
            generators = global_state(with_torch=False)
            try:
                yield
            except (Unshareable, torch.OutOfMemoryError):
                raise
            except Exception as error:  # A fault of the module's own comes up again on the single engine.
                raise Unshareable(f'vmap says "{first_sentence(error)}"') from error
            if global_state(with_torch=False) != generators:
                raise Unshareable("the model draws from NumPy's or Python's generator")


def _call_with(module: torch.nn.Module, tensors: _Named, *args: Any, **kwargs: Any) -> Any:
    """Call the module with those parameters and buffers. One that it replaces is replaced in `tensors`."""
    return torch.func.functional_call(module, tensors, args, kwargs)


def _flattened(buffers: _Named, slots: list[Slot], like: Tensor) -> Tensor:
    if any(buffers[slot.name].shape[1:] != slot.shape for slot in slots):
        raise Unshareable("a buffer changes its shape")
    pieces = [buffers[slot.name].detach().reshape(len(like), slot.size).to(like.dtype) for slot in slots]
    return torch.cat(pieces, dim=1) if pieces else like
