"""What a round adds up: on each rank over its clients, and then over the ranks in one Allreduce."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.models.model import Buffers, Weights
from mpifed.parallel.exact_sum import ExactSum
from mpifed.ragged import Array

_SENTINEL = 2.0**60
"""Buffer values past this, such as the -inf of an attention mask, are markers and not statistics."""


class Totals:
    def __init__(self, like: Weights, names: Sequence[str], updates: int) -> None:
        self._dtype, size, real = like.parameters.dtype, len(like.parameters), len(like.buffers.real)
        sizes = [size] * (1 + len(names)) + [real, 2 * updates + 1]
        self._words = torch.zeros(sum(sizes), dtype=torch.int64, device=like.parameters.device)
        *vectors, self._extra_words = self._words.split(sizes)
        self._sums = [ExactSum(words, updates) for words in vectors]
        self._update, *named, self._real = self._sums
        self._named = dict(zip(names, named, strict=True))
        # Each update's two numbers come from one rank, so their bits pass through the integer sum unchanged.
        self._extras = np.zeros(sizes[-1], np.int64)
        self.losses, self.norms = self._extras[:-1].view(np.float64).reshape(2, updates)
        self._bounds = like.buffers.real.new_full((2, real), -torch.inf)
        self._whole = torch.full_like(like.buffers.whole, torch.iinfo(torch.int64).min)

    def add(self, places: Array, update: Update, coefficients: Array, losses: Array) -> None:
        """`places` says which of the round's updates these are. A norm of infinity marks one that diverged."""
        norms = self._update.add(update.delta, coefficients)
        for name, rows in update.sums.items():
            norms[np.isinf(self._named[name].add(rows, np.ones(len(rows))))] = np.inf
        for rows in update.state.values():
            norms[~rows.reshape(len(rows), -1).sum(1).isfinite().cpu().numpy()] = np.inf
        self.norms[places], self.losses[places] = norms, losses

    def add_buffers(self, place: int, before: Buffers, after: Buffers, weight: float) -> None:
        marker = (after.real == before.real) & (after.real.abs() > _SENTINEL)
        if np.isinf(self._real.add(after.real.double().masked_fill(marker, 0)[None], np.array([weight]))).any():
            self.norms[place] = np.inf
        torch.maximum(self._bounds, torch.stack([-after.real, after.real]), out=self._bounds)
        torch.maximum(self._whole, after.whole, out=self._whole)

    def reduce(self, reduce: Callable[[Tensor, str], None]) -> None:
        self._extras[-1] = any(total.spilled for total in self._sums)
        self._extra_words.copy_(torch.from_numpy(self._extras))
        reduce(self._words, "SUM")
        self._extras[:] = self._extra_words.cpu().numpy()
        for total in self._sums if self._extras[-1] else ():
            total.reduce_spill(lambda words: reduce(words, "SUM"))
        for extremes in (self._bounds.view(-1), self._whole):
            reduce(extremes, "MAX")

    def update(self) -> Tensor:
        return self._update.value().to(self._dtype)

    def sums(self) -> dict[str, Tensor]:
        return {name: total.value().to(self._dtype) for name, total in self._named.items()}

    def buffers(self) -> Buffers:
        """Held within the returned values, so that rounding keeps a variance positive and a constant the same."""
        negated_least, most = self._bounds
        return Buffers(self._real.value().to(self._dtype).clamp_(-negated_least, most) + 0.0, self._whole)
