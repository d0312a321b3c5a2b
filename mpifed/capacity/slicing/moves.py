"""Where the channels are after a call that only moves values about."""

import math
from typing import NamedTuple

import torch

from mpifed.capacity.cuts import Span, Stretch
from mpifed.engine.graph import LayerCall
from mpifed.engine.rearrangements import REARRANGEMENTS


class ChannelDim(NamedTuple):
    """The dimension of a sample that holds a value's channels, and what it consists of."""

    dim: int
    span: Span


def after_reshape(call: LayerCall, channels: ChannelDim) -> ChannelDim | None:
    """Return the channels of the result, or None if it spreads them over several dimensions."""
    before = math.prod(call.input_shape[: channels.dim])
    through = before * call.input_shape[channels.dim]
    for dim in reversed(range(len(call.output_shape))):
        new_before = math.prod(call.output_shape[:dim])
        new_through = new_before * call.output_shape[dim]
        if before % new_before == 0 and new_through % through == 0:
            inner = new_through // through
            span = tuple(Stretch(axis, repeat * inner) for axis, repeat in channels.span)
            return ChannelDim(dim, span * (before // new_before))
    return None


def after_rearrangement(call: LayerCall, channels: ChannelDim) -> ChannelDim | None:
    """Return the channels of the result, or None unless the call leaves them in order whatever their number.

    It is tried on a sample with one more channel, in which each value is its channel's number from 1.
    """
    count = call.input_shape[channels.dim] + 1
    shape = list(call.input_shape)
    shape[channels.dim] = count
    numbers = torch.arange(1.0, count + 1)
    probe = numbers.view(-1, *[1] * (len(shape) - channels.dim - 1)).expand(1, *shape).contiguous()
    try:
        moved = REARRANGEMENTS[call.name](probe, *call.args, **call.options)[0]
    except RuntimeError:  # its arguments hold the number of channels
        return None

    grown = [dim for dim, size in enumerate(call.output_shape) if moved.shape[dim] != size]
    if len(grown) != 1 or moved.shape[grown[0]] != count:
        return None
    last = moved.movedim(grown[0], -1)
    is_in_order = ((last == numbers) | (last == 0)).all() and last.reshape(-1, count).amax(0).equal(numbers)
    return ChannelDim(grown[0], channels.span) if is_in_order else None
