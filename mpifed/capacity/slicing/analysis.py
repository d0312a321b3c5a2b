"""Following the channels through a model's graph, to find which dimensions of its tensors belong together.

Each linear layer, convolution and embedding starts an axis. A sum joins the axes of its terms. The axes that meet the
network's inputs or are its outputs stay whole, and all others are hidden.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mpifed.capacity.cuts import Cuts, Span, Stretch
from mpifed.capacity.slicing.axes import AxisFinder
from mpifed.capacity.slicing.moves import ChannelDim, after_rearrangement, after_reshape
from mpifed.engine.graph import FrozenSlot, LayerCall, Unrecognized
from mpifed.engine.rearrangements import REARRANGEMENTS
from mpifed.engine.recognition import recognize
from mpifed.errors import BadInput
from mpifed.models.layout import Slot
from mpifed.models.model import Model
from mpifed.models.tasks import loss_functions

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "tanh", "hardtanh", "silu", "gelu")
NORMS = ("batch_norm", "group_norm", "layer_norm")
_POOLS = ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")
_BY_CHANNEL = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class SliceableGraph:
    """A model's graph, with the place of the channels in each of its values and tensors."""

    calls: Sequence[LayerCall]
    values: Sequence[ChannelDim | None]
    """By the values' numbers. One that comes from the inputs alone has no channels."""
    cuts: Cuts

    def is_hidden(self, value: int) -> bool:
        """Return whether that value shrinks with the width."""
        channels = self.values[value]
        return channels is not None and any(stretch.axis < self.cuts.hidden for stretch in channels.span)

    def value_shape(self, value: int, whole: Sequence[int], width: float) -> tuple[int, ...]:
        """Return the shape of one sample of a value at that width."""
        shape = list(whole)
        if channels := self.values[value]:
            shape[channels.dim] = self.cuts.length(channels.span, width)
        return tuple(shape)


def sliceable_graph(model: Model, input_shape: Sequence[int]) -> SliceableGraph:
    """Return the graph of a model that can be sliced, or raise BadInput with the layer that stands in the way."""
    # A slice may train on any loss, so only the layers need be known.
    with_known_loss = replace(model, task=replace(model.task, loss=loss_functions.cross_entropy))
    try:
        return _ChannelFollower(recognize(with_known_loss, input_shape)).graph()
    except Unrecognized as obstacle:
        raise BadInput(
            f"The model cannot be sliced, because {obstacle}. Change the model, or set capacity.kind = full."
        ) from None


def layer_of(slot: Slot) -> str:
    """Return the name of the layer that a tensor belongs to."""
    return slot.name.rpartition(".")[0] or slot.name


class _ChannelFollower:
    """Goes through the calls once. Each method for a call returns the channels of its result."""

    def __init__(self, calls: Sequence[LayerCall]) -> None:
        self._calls = calls
        self._axes = AxisFinder()
        self._values: list[ChannelDim | None] = [None]
        self._spans: dict[tuple[str, int], Span | None] = {}
        """By a tensor's name and one of its dimensions."""

    def graph(self) -> SliceableGraph:
        for call in self._calls:
            self._values.append(self._follow(call, self._values[call.inputs[0]]))
        if outputs := self._values[-1]:
            self._axes.keep_whole(outputs.span)
        if obstacle := self._axes.first_obstacle():
            raise Unrecognized(obstacle)
        sizes, hidden, numbers = self._axes.numbered()
        if not hidden:
            raise Unrecognized("it has no hidden layer, and the inputs and the outputs stay whole")

        def renumbered(span: Span) -> Span:
            return tuple(Stretch(numbers[axis], repeat) for axis, repeat in span)

        spans: dict[str, dict[int, Span]] = {}
        for (name, dim), span in self._spans.items():
            if span:
                spans.setdefault(name, {})[dim] = renumbered(span)
        values = [channels and ChannelDim(channels.dim, renumbered(channels.span)) for channels in self._values]
        is_one_axis = outputs and len(outputs.span) == 1 and outputs.span[0].repeat == 1
        class_axis = numbers[outputs.span[0].axis] if outputs and is_one_axis else None
        return SliceableGraph(self._calls, values, Cuts(sizes, hidden, spans, class_axis))

    def _follow(self, call: LayerCall, channels: ChannelDim | None) -> ChannelDim | None:
        match call.name:
            case "linear":
                return self._product(call, self._along(call, channels, len(call.input_shape) - 1), dim=-1)
            case "conv2d":
                return self._convolution(call, self._along(call, channels, 0))
            case "embedding":
                weight = call.options["weight"]
                span = self._axes.new(weight.shape[1], layer_of(weight))
                self._lay(weight, 0, None)  # every token keeps its row, even in a tied layer
                self._lay(weight, 1, span)
                return ChannelDim(len(call.output_shape) - 1, span)
            case "batch_norm" | "group_norm":
                return self._by_channel(call, self._along(call, channels, 0))
            case "layer_norm":
                return self._layer_norm(call, channels)
            case "add":
                return self._joined(call, [self._values[value] for value in call.inputs])
            case "cat":
                return self._concatenation(call)
        return None if channels is None else self._without_tensors(call, channels)

    def _without_tensors(self, call: LayerCall, channels: ChannelDim) -> ChannelDim | None:
        moved = None
        if call.name in ACTIVATIONS or call.name == "dropout" or (call.name in _POOLS and channels.dim == 0):
            moved = channels
        elif call.name == "log_softmax":
            self._axes.keep_whole(channels.span)
            moved = channels
        elif call.name in ("mean", "sum") and channels.dim not in call.options["dim"]:
            dropped = 0 if call.options["keepdim"] else sum(dim < channels.dim for dim in call.options["dim"])
            moved = channels._replace(dim=channels.dim - dropped)
        elif call.name == "reshape":
            moved = after_reshape(call, channels)
        elif call.name in REARRANGEMENTS:
            moved = after_rearrangement(call, channels)
        if moved is None:
            self._axes.obstruct(channels.span, f"a later {call.name} mixes them, or depends on their number")
        return moved

    def _along(self, call: LayerCall, channels: ChannelDim | None, dim: int) -> Span | None:
        """Return the span of a layer's input, which must have any channels in that dimension."""
        if channels and channels.dim != dim:
            self._axes.obstruct(channels.span, f"a later {call.name} takes another dimension for its channels")
            return None
        return channels.span if channels else None

    def _product(self, call: LayerCall, inputs: Span | None, dim: int) -> ChannelDim:
        """Cut a weight to the rows of a new axis, and to the columns of its inputs."""
        weight = call.options["weight"]
        outputs = self._axes.new(weight.shape[0], layer_of(weight))
        self._lay(weight, 0, outputs)
        self._lay(weight, 1, inputs)
        self._lay(call.options["bias"], 0, outputs)
        return ChannelDim(dim % len(call.output_shape), outputs)

    def _convolution(self, call: LayerCall, inputs: Span | None) -> ChannelDim | None:
        groups = call.options["groups"]
        if groups == 1:
            return self._product(call, inputs, dim=0)
        if groups == call.input_shape[0] == call.output_shape[0]:
            return self._by_channel(call, inputs)
        outputs = self._product(call, None, dim=0)
        layer = layer_of(call.options["weight"])
        self._axes.obstruct((inputs or ()) + outputs.span, f"the convolution {layer} has {groups} groups of them")
        return outputs

    def _by_channel(self, call: LayerCall, span: Span | None) -> ChannelDim | None:
        """Follow a layer whose tensors have an entry for each channel of its input."""
        for name in _BY_CHANNEL:
            self._lay(call.options.get(name), 0, span)
        return ChannelDim(0, span) if span else None

    def _layer_norm(self, call: LayerCall, channels: ChannelDim | None) -> ChannelDim | None:
        normalized = len(call.options["normalized_shape"])
        for dim in range(normalized):
            is_here = channels and channels.dim == len(call.input_shape) - normalized + dim
            for name in ("weight", "bias"):
                self._lay(call.options[name], dim, channels.span if channels and is_here else None)
        return channels

    def _joined(self, call: LayerCall, parts: Sequence[ChannelDim | None]) -> ChannelDim | None:
        """Follow a call whose inputs must all hold the same channels."""
        first = next(filter(None, parts), None)
        if first:
            for part in parts:
                self._axes.join(first.span, self._along(call, part, first.dim))
        return first

    def _concatenation(self, call: LayerCall) -> ChannelDim | None:
        dim = call.options["dim"]
        parts = [self._values[value] for value in call.inputs]
        if not any(part and part.dim == dim for part in parts):
            return self._joined(call, parts)
        span: Span = ()
        for part, shape in zip(parts, call.options["shapes"], strict=True):
            span += self._along(call, part, dim) or self._axes.new(shape[dim])
        return ChannelDim(dim, span)

    def _lay(self, slot: Slot | None, dim: int, span: Span | None) -> None:
        """Note that a tensor's dimension lies along that span. A tensor that is used twice joins the two."""
        if slot is None:
            return
        if span and isinstance(slot, FrozenSlot):
            self._axes.obstruct(span, f"{slot.name} is frozen, and would differ from job to job")
        self._axes.join(self._spans.setdefault((slot.name, dim), span), span)
