"""Passes that all start from the same parameters and buffers, so that any difference between them has another cause."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.models.model import Model
from mpifed.models.trials.locations import AttributePath, find_all_locations, swapped_in
from mpifed.models.trials.passes import TrainingResults, evaluation_pass, first_rows, training_pass
from mpifed.models.trials.rewinding import Rewinder
from mpifed.ragged import Array

OTHER_SEED = 1
"""The passes that are compared have the seed 0. Those before them have this one, so that a draw that is kept shows."""
_MOST_OTHER_ROWS = 16
_BEYOND_ROUNDING = 1e-5


class Rehearsal:
    """Trains and evaluates a model on two small batches, and rewinds its tensors after each pass."""

    def __init__(self, model: Model, federation: Federation, rewinder: Rewinder) -> None:
        self.model = model
        self.federation = federation
        self.rewinder = rewinder
        self._starting_parameters = model.weights().parameters
        # Away from the start, a moving average of the weights moves, and a gate that starts at zero is open.
        self._parameters = self._starting_parameters * 1.01 + 0.001

        self.usual_rows = first_rows(federation)
        """The batch whose results are compared."""
        rows = federation.train.rows
        count = min(max(model.batch_sizes.training), _MOST_OTHER_ROWS)
        self.other_rows: Array = rows[np.linspace(len(rows) - 1, 0, count).astype(int)]
        """A batch from all over the data, which stands for the clients that came before."""

    def bind(self) -> None:
        """Give the module a copy of the rehearsal's parameters, since a pass may write to them."""
        self.model.bind(self._parameters.clone())

    def train(self, rows: Array, seed: int = 0) -> TrainingResults:
        self.bind()
        results = training_pass(self.model, self.federation, rows, seed)
        self.rewinder.rewind()
        return results

    def evaluate(self, rows: Array, seed: int = 0) -> Tensor:
        self.bind()
        outputs = evaluation_pass(self.model, self.federation, rows, seed)
        self.rewinder.rewind()
        return outputs

    def results(self) -> list[Tensor]:
        """Return all that evaluating and then training on the usual batch gives."""
        return [self.evaluate(self.usual_rows), *self.train(self.usual_rows)]

    def attributes_that_matter(
        self, replacements: Mapping[AttributePath, Any], compute: Callable[[], list[Tensor]]
    ) -> list[str]:
        """Name the attributes whose replacement changes what `compute` returns, or makes it fail."""
        if not replacements:
            return []
        locations = find_all_locations(self.model)

        def compute_with_replaced(names: Sequence[str]) -> list[Tensor]:
            swaps = [
                (locations[path], _converted_like(locations[path].value, value))
                for path, value in replacements.items()
                if path[0] in names and path in locations
            ]
            try:
                with swapped_in(swaps), self.model.keeping_attributes():
                    return compute()
            finally:
                self.rewinder.rewind()

        usual = compute_with_replaced([])

        def matter(names: Sequence[str]) -> bool:
            try:
                return not agree(usual, compute_with_replaced(names))
            except Exception:
                return True

        all_names = sorted({path[0] for path in replacements})
        if not matter(all_names):
            return []
        mattering_alone = [name for name in all_names if matter([name])]
        return mattering_alone or all_names

    def end(self) -> None:
        """Give the module its starting parameters again."""
        self.model.bind(self._starting_parameters)


def agree(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    """Say whether two lists of results differ by no more than rounding."""
    for one, other in zip(ours, theirs, strict=True):
        largest_finite = float(one.nan_to_num(0, 0, 0).abs().max())
        if not torch.allclose(one, other, rtol=0, atol=_BEYOND_ROUNDING * largest_finite, equal_nan=True):
            return False
    return True


def _converted_like(original: object, replacement: Any) -> Any:
    """Give a tensor the device and the type of the one that it replaces."""
    if isinstance(original, Tensor) and isinstance(replacement, Tensor):
        return replacement.to(original, copy=True)
    return replacement
