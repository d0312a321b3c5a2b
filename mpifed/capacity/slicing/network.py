"""A slice as a torch module of its own. The engines then take it as they take any model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpifed.capacity.cuts import Cuts
from mpifed.capacity.slicing.narrowing import DIVISION
from mpifed.engine.graph import LayerCall
from mpifed.engine.rearrangements import REARRANGEMENTS
from mpifed.engine.tracing import frozen_parameters
from mpifed.models.batch_norm import tolerate_single_samples
from mpifed.models.layout import Slot
from mpifed.models.model import Model

_BATCH_NORMS = {1: nn.BatchNorm1d, 2: nn.BatchNorm1d, 3: nn.BatchNorm2d, 4: nn.BatchNorm3d}
"""By the dimensions of a sample."""


def slice_model(whole: Model, cuts: Cuts, calls: Sequence[LayerCall], width: float) -> Model:
    """Return the model of those calls. Its vectors are the whole model's, cut, and then come the divisions' buffers."""
    network = SliceNetwork(whole, cuts, calls, width)
    tolerate_single_samples(network)
    names: frozenset[str] = frozenset()
    return replace(whole, module=network, personal=names, changing=names, static=names, send="trainable")


class SliceNetwork(nn.Module):
    """Makes the calls of a graph, one after another."""

    def __init__(self, whole: Model, cuts: Cuts, calls: Sequence[LayerCall], width: float) -> None:
        super().__init__()
        self._calls = calls
        self._zeros = partial(torch.zeros, dtype=whole.dtype, device=whole.device)
        self._attributes: dict[str, str] = {}
        """The attribute that holds each tensor, by its name in the whole model."""

        # The order of registration is that of the vectors.
        layout = whole.layout
        for slot in layout.parameters:
            self._keep(slot.name, nn.Parameter(self._zeros(cuts.shape(slot.name, slot.shape, width))))
        for slot, frozen in frozen_parameters(whole).items():
            self._keep(slot.name, frozen)
        for slot in layout.float_buffers:
            self._keep(slot.name, self._zeros(cuts.shape(slot.name, slot.shape, width)))
        for slot in layout.integer_buffers:
            self._keep(slot.name, self._zeros(slot.shape, dtype=torch.int64))
        self.norms = nn.ModuleList()
        self._norms_by_options: dict[tuple[Any, ...], nn.Module] = {}
        """A norm that is called twice stays one layer, so that its static statistics are those of both calls."""
        self._functions = [self._function(call) for call in calls]

    def forward(self, input: Tensor) -> Tensor:
        values = [input]
        for call, function in zip(self._calls, self._functions, strict=True):
            values.append(function(*(values[number] for number in call.inputs)))
        return values[-1]

    def _keep(self, name: str, tensor: Tensor) -> Slot:
        register: Any = self.register_parameter if isinstance(tensor, nn.Parameter) else self.register_buffer
        self._attributes[name] = f"tensor_{len(self._attributes)}"
        register(self._attributes[name], tensor)
        return Slot(name, 0, tuple(tensor.shape))

    def _resolved(self, option: Any) -> Any:
        return getattr(self, self._attributes[option.name]) if isinstance(option, Slot) else option

    def _bound(self, function: Callable[..., Tensor], **options: Any) -> Callable[[Tensor], Tensor]:
        """Look the tensors up at each call, since an engine may put others in their place."""
        return lambda x: function(x, **{key: self._resolved(option) for key, option in options.items()})

    def _function(self, call: LayerCall) -> Callable[..., Tensor]:
        """Return what makes the call, given its inputs. A graph counts dimensions within a sample."""
        options = call.options
        if call.name == DIVISION:
            return self._division(call.input_shape[0], options["by"])
        if call.name in REARRANGEMENTS:
            return lambda x: REARRANGEMENTS[call.name](x, *call.args, **options)
        match call.name:
            case "batch_norm":
                return self._batch_norm(call.input_shape, options)
            case "dropout":
                return lambda x: functional.dropout(x, options["p"], self.training)
            case "reshape":
                return lambda x: x.reshape(-1, *call.output_shape)
            case "add":
                return torch.add
            case "cat":
                return lambda *parts: torch.cat(parts, options["dim"] + 1)
            case "mean" | "sum":
                dims = tuple(dim + 1 for dim in options["dim"])
                return partial(getattr(torch, call.name), dim=dims, keepdim=options["keepdim"])
            case "log_softmax":
                return partial(functional.log_softmax, dim=1)
        return self._bound(getattr(functional, call.name), **options)

    def _batch_norm(self, shape: Sequence[int], options: Mapping[str, Any]) -> Callable[[Tensor], Tensor]:
        tensors = {name: options[name] for name in ("running_mean", "running_var", "weight", "bias")}
        if not options["training"]:
            return self._bound(functional.batch_norm, **tensors, eps=options["eps"])
        key = (len(shape), *options.values())
        if key in self._norms_by_options:
            return self._norms_by_options[key]
        # Only torch's own layer gets the engines' rule for a batch of one.
        layer = _BATCH_NORMS[len(shape)](shape[0], options["eps"], options["momentum"] or 0.0)
        layer.track_running_stats = options["momentum"] is not None
        layer.num_batches_tracked = self._resolved(options["counter"])
        for name, slot in tensors.items():
            setattr(layer, name, self._resolved(slot))
        self.norms.append(layer)
        self._norms_by_options[key] = layer
        return layer

    def _division(self, channels: int, by: float | None) -> Callable[[Tensor], Tensor]:
        """Divide as a frozen BatchNorm does, by the root of a variance. Every engine has that, and for each client."""
        number = len(self._attributes)
        means = self._keep(f"means {number}", self._zeros(channels))
        variances = self._keep(f"variances {number}", self._zeros(channels) + (by or 1) ** 2)
        return self._bound(functional.batch_norm, running_mean=means, running_var=variances, eps=0.0)
