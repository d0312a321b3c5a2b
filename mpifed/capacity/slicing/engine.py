"""The engine of a block of slices: it cuts the rows, has the small network's engine work, and puts them back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mpifed.capacity.portion import Portion
from mpifed.engine.alignment import empty_block
from mpifed.engine.base import Batch, Descent, Engine
from mpifed.experiment.local import SolverSettings
from mpifed.models.model import Buffers


@dataclass(frozen=True)
class SmallEngine:
    """The engine of one width's network."""

    engine: Engine
    divisors: Tensor
    """The buffers of its divisions, which follow the model's own. Those that mask the classes are last."""


class SlicedEngine:
    """An `Engine` for rows of the whole model's size, each of which computes with its own slice."""

    def __init__(self, whole: Engine, small: Callable[[bool], SmallEngine], portions: Sequence[Portion]) -> None:
        """`small(is_training)` gives the engine of the portions' width."""
        self.activations = whole.activations
        self.block_size = whole.block_size
        self._small = small
        self._portions = portions

    def descend(self, y: Tensor, buffers: Buffers, descent: Descent) -> None:
        small_y = self._cut(y)
        small_buffers = self._cut_buffers(buffers, len(y), is_training=True)
        anchor = self._cut(descent.anchor) if descent.pull else small_y
        correction = None if descent.correction is None else self._cut(descent.correction)
        small_descent = replace(descent, anchor=anchor, correction=correction)
        self._small(True).engine.descend(small_y, small_buffers, small_descent)
        y.scatter_(1, self._parameters, small_y)
        self._put_back(small_buffers, buffers)

    def gradient(self, y: Tensor, buffers: Buffers, batch: Batch, solver: SolverSettings | None = None) -> Tensor:
        is_training = batch.keys is not None
        small_buffers = self._cut_buffers(buffers, len(y), is_training)
        gradient = self._small(is_training).engine.gradient(self._cut(y), small_buffers, batch, solver)
        self._put_back(small_buffers, buffers)
        return empty_block(y).zero_().scatter_(1, self._parameters[: len(y)], gradient)

    def predict(self, y: Tensor, buffers: Buffers, batch: Batch) -> Tensor:
        small_buffers = self._cut_buffers(buffers, len(y), is_training=False)
        return self._small(False).engine.predict(self._cut(y), small_buffers, batch)

    @cached_property
    def _parameters(self) -> Tensor:
        return torch.stack([portion.parameters for portion in self._portions])

    @cached_property
    def _floats(self) -> Tensor:
        return torch.stack([portion.floats for portion in self._portions])

    def _cut(self, rows: Tensor) -> Tensor:
        """Return the slices of the block's first rows."""
        places = self._parameters[: len(rows)]
        return empty_block(rows, places.shape[1]).copy_(rows.gather(1, places))

    def _cut_buffers(self, buffers: Buffers, rows: int, is_training: bool) -> Buffers:
        divisors = self._small(is_training).divisors.repeat(rows, 1)
        for own_divisors, portion in zip(divisors, self._portions, strict=False):
            if is_training and portion.classes is not None:
                # A logit that is divided by infinity is 0, and so is its gradient.
                own_divisors[-len(portion.classes) :].masked_fill_(~portion.classes, torch.inf)
        floats = buffers.floats[:rows].gather(1, self._floats[:rows])
        return Buffers(torch.cat([floats, divisors], dim=1), buffers.integers[:rows])

    def _put_back(self, small: Buffers, buffers: Buffers) -> None:
        places = self._floats[: len(small.floats)]
        buffers.floats[: len(places)].scatter_(1, places, small.floats[:, : places.shape[1]])
