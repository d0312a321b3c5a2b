"""The torch functions that only move values about, or add zeros. Running one on numbered values shows what it does."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.engine.graph import LayerCall
from mpifed.ragged import Array

REARRANGEMENTS: dict[str, Callable[..., Tensor]] = {
    "getitem": operator.getitem,
    "pad": functional.pad,
    "permute": Tensor.permute,
    "transpose": Tensor.transpose,
    "expand": Tensor.expand,
    "repeat": Tensor.repeat,
}


def sources(call: LayerCall) -> Array:
    """Return, for each value of a sample's output, its place in the sample's input. That of a new zero is -1."""
    return (_numbers_after(call, samples=1).flatten() - 1).numpy()


def keeps_samples_apart(call: LayerCall) -> bool:
    """Return whether the call does the same to each sample of a batch of any size."""
    if call.name == "getitem" and not _takes_all_samples(call.args[0], len(call.input_shape)):
        return False
    if call.name == "pad" and _padding_value(*call.args, **call.options):
        return False
    try:
        alone = _numbers_after(call, samples=1)
        among_others = _numbers_after(call, samples=2)
    except (RuntimeError, TypeError):  # The arguments hold the batch's size, or a tensor.
        return False
    second = torch.where(alone > 0, alone + math.prod(call.input_shape), 0)
    return len(alone) == 1 and among_others.equal(torch.cat([alone, second]))


def _numbers_after(call: LayerCall, samples: int) -> Tensor:
    """Apply the call to a batch whose values are 1, 2, 3 and so on."""
    numbers = torch.arange(1, samples * math.prod(call.input_shape) + 1, dtype=torch.float64)
    moved = REARRANGEMENTS[call.name](numbers.view(samples, *call.input_shape), *call.args, **call.options)
    return moved.long()


def _takes_all_samples(index: Any, axes_of_a_sample: int) -> bool:
    items = index if isinstance(index, tuple) else (index,)
    if not all(item is None or item is Ellipsis or type(item) in (int, slice) for item in items):
        return False
    if items[:1] == (Ellipsis,):
        return sum(item is not None for item in items[1:]) <= axes_of_a_sample
    return items[:1] == (slice(None),)


def _padding_value(pad: Any = (), mode: str = "constant", value: float | None = None) -> float | None:
    return value
