"""Updates as they reach the server, for an algorithm that works on each of them there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block
    from mpifed.algorithms.cohort import Cohort
    from mpifed.ragged import Array


@dataclass(frozen=True)
class Delivery:
    """Some of a round's updates, as `Algorithm.receive` gets them. Each has a row, and nothing here may be changed.

    Examples:
        >>> class Momentum(mpifed.Algorithm):
        ...     client_state = ("smoothed",)
        ...
        ...     def receive(self, delivery):
        ...         smoothed = (delivery.state("smoothed") + delivery.delta) / 2
        ...         return mpifed.Update(smoothed, state={"smoothed": smoothed})
        >>> mpifed.run({"rounds": 2}, algorithm=Momentum(), out="runs/momentum").status
        'finished'
    """

    delta: Tensor
    """Each Delta, after any attack and compression. It is 0 in personal layers."""
    records: Mapping[str, Tensor]
    """What `train` returned in `Update.records`."""
    cohort: Cohort
    """The entries of the round's cohort that go with these rows."""
    parameters: Tensor
    """The current model."""
    server: Mapping[str, Tensor]
    """The algorithm's `server_state` and `server_memory`, as they were when this round began."""
    _block: Block = field(repr=False)

    @property
    def start(self) -> Tensor:
        """The models that the clients downloaded."""
        return self._block.start

    def state(self, name: str, default: Tensor | None = None) -> Tensor:
        """Return a copy of what each client's previous update left, or else its row of `default`, or zeros."""
        return self._block.state(name, default)

    def column(self, values: Array) -> Tensor:
        """Return one number for each update as a column, which can multiply the rows of `delta`."""
        return self.delta.new_tensor(values)[:, None]

    def _alone(self, row: int) -> Delivery:
        """Return the delivery of one of the updates."""
        return replace(
            self,
            delta=self.delta[row : row + 1],
            records={name: values.flatten()[row : row + 1] for name, values in self.records.items()},
            cohort=self.cohort.take(np.array([row])),
            _block=self._block.alone(row),
        )
