"""The three ways to merge adapters of unequal ranks. Whatever else trains, such as a head, is averaged as always.

Update i has the weight p, the coefficient c, and the first r_i ranks of each adapter L K. Its difference is Delta.
The policy's factor f, as for staleness, is part of c. It also says how much the ranks that the update lacks count.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mpifed.capacity.lora.adapters import Adapter
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.uploads.aggregator import RoundContext

_LEAST_SINGULAR_VALUE = 1e-10
"""Below this, a singular value is the rounding of the exact sums, and its vectors mean nothing."""
_MAGNIFICATION = 2.0**24
"""Without it, a small norm times a small difference would vanish below an exact sum's unit."""


@dataclass(frozen=True)
class RankLevels:
    """What a merge knows of the model."""

    adapters: Sequence[Adapter]
    """Those that are shared."""
    rank: Callable[[float], int]
    mask: Callable[[float], Tensor]
    """Flags the shared parameters that a level holds."""


class PaddedMerge:
    """Averages each factor with zeros for the ranks that a client lacks. A rank that nobody holds stays.

        U = the holders' sum of c Delta - (the others' sum of p f) x

    Zhang et al., 2024, "Towards Building the Federated GPT", has it for equal ranks.
    """

    def __init__(self, context: RoundContext, levels: RankLevels) -> None:
        self.weighting = context.weighting
        self._context = context
        self._levels = levels
        self._widths: list[float] = context.plan.used["capacity"].tolist()
        self._total = context.exact_sum(len(context.parameters))
        self.sums: Sequence[ExactSum] = [self._total]

    def add(self, places: Array, rows: Tensor) -> Array:
        return self._total.add(self._within_ranks(places, rows), self.weighting.coefficients[places])

    def result(self, reducer: Reducer, server: dict[str, Tensor]) -> Tensor | None:
        if not self._widths:
            return None
        return self._update(self._context.parameters.double()).to(self._context.parameters.dtype)

    def _update(self, x: Tensor) -> Tensor:
        update = self._total.value()
        for width, weight in self._weights_by_width().items():
            update -= weight * x * self._padded(width)
        return update

    def _padded(self, width: float) -> Tensor:
        """Flag the parameters that a level lacks, and that someone in the round holds."""
        return self._levels.mask(max(self._widths)) & ~self._levels.mask(width)

    def _weights_by_width(self) -> dict[float, float]:
        """Return the sum of p f over each level's updates."""
        weights = self.weighting.cohort.weights * self.weighting.factors
        return {width: float(weights[np.equal(self._widths, width)].sum()) for width in sorted(set(self._widths))}

    def _within_ranks(self, places: Array, rows: Tensor) -> Tensor:
        """Drop what a stage, such as an attack, has put into ranks that its client lacks."""
        return torch.where(torch.stack([self._levels.mask(self._widths[place]) for place in places]), rows, 0)

    def _start_of(self, place: int) -> Tensor:
        return self._context.download(place)[: len(self._context.parameters)]


class NormMerge(PaddedMerge):
    """HetLoRA: as `pad`, but for each adapter p is proportional to the Frobenius norm n of the client's L K.

        U = (the holders' sum of n (c / p) Delta - (the others' sum of n f) x) / the sum of all n

    Cho et al., 2024, "Heterogeneous LoRA for Federated Fine-tuning of On-Device Foundation Models".
    """

    def __init__(self, context: RoundContext, levels: RankLevels) -> None:
        super().__init__(context, levels)
        self._norms = context.exact_sum(len(levels.adapters))
        self._paddings = {width: context.exact_sum(len(levels.adapters)) for width in sorted(set(self._widths))}
        """The sum of n f over each level's updates."""
        self.sums = [self._total, self._norms, *self._paddings.values()]

    def add(self, places: Array, rows: Tensor) -> Array:
        rows = self._within_ranks(places, rows)
        lengths: Array = torch.linalg.vector_norm(rows, dim=1).cpu().numpy().astype(np.float64)
        for number, place in enumerate(places.tolist()):
            if not self._add_one(place, rows[number].to(torch.float64, copy=True)):
                lengths[number] = np.inf
        return lengths

    def _add_one(self, place: int, delta: Tensor) -> bool:
        """Add an update, and return whether it is finite."""
        width = self._widths[place]
        trained = self._start_of(place) + delta
        norms = []
        for adapter in self._levels.adapters:
            left, right = adapter.factors(trained, self._levels.rank(width))
            norm = _MAGNIFICATION * ((left.T @ left) * (right @ right.T)).sum().clamp(min=0).sqrt()
            for slot in adapter.slots:
                slot.of(delta).mul_(norm / self.weighting.cohort.weights[place])
            norms.append(norm)
        of_delta = self._total.add(delta[None], self.weighting.coefficients[[place]])
        row = torch.stack(norms)[None]
        of_norms = self._norms.add(row, np.ones(1))
        of_padding = self._paddings[width].add(row, self.weighting.factors[[place]])
        return bool(np.isfinite(of_delta + of_norms + of_padding).all())

    def _update(self, x: Tensor) -> Tensor:
        update = self._total.value()
        totals = self._norms.value().tolist()
        paddings = {width: total.value() for width, total in self._paddings.items()}
        padded = {width: x * self._padded(width) for width in paddings}
        for number, adapter in enumerate(self._levels.adapters):
            total = totals[number]
            for slot in adapter.slots:
                for width, by_adapter in paddings.items():
                    slot.of(update).sub_(by_adapter[number] * slot.of(padded[width]))
                slot.of(update).mul_(1 / total if total else 0)
        return update


class SvdMerge(PaddedMerge):
    """FlexLoRA: averages the products, and factors their mean M = G S V^T anew, as L = G S and K = V^T.

        M = the server's L K - sum p f (its ranks beyond r_i) + sum c (the change of the client's L K)

    Under FedAvg that is the mean of the clients' products. The adapters' scale is the same for all, and cancels.

    Bai et al., 2024, "Federated Fine-tuning of Large Language Models under Heterogeneous Tasks and Client Resources".
    """

    def __init__(self, context: RoundContext, levels: RankLevels) -> None:
        super().__init__(context, levels)
        factors = [adapter.factors(context.parameters) for adapter in levels.adapters]
        self._changes = [context.exact_sum(len(left) * right.shape[1]) for left, right in factors]
        self.sums = [self._total, *self._changes]

    def add(self, places: Array, rows: Tensor) -> Array:
        lengths = super().add(places, rows)
        for number, place in enumerate(places.tolist()):
            rank = self._levels.rank(self._widths[place])
            start = self._start_of(place)
            trained = start.double() + rows[number]
            for adapter, total in zip(self._levels.adapters, self._changes, strict=True):
                change = torch.mm(*adapter.factors(trained, rank)) - torch.mm(*adapter.factors(start, rank))
                if np.isinf(total.add(change.view(1, -1), self.weighting.coefficients[[place]])).any():
                    lengths[number] = np.inf
        return lengths

    def _update(self, x: Tensor) -> Tensor:
        update = self._total.value()
        weights = self._weights_by_width()
        for adapter, changes in zip(self._levels.adapters, self._changes, strict=True):
            left, right = adapter.factors(x)
            mean = left @ right + changes.value().view(len(left), -1)
            for width, weight in weights.items():
                rank = self._levels.rank(width)
                mean -= weight * (left[:, rank:] @ right[rank:])
            for slot, factor in zip(adapter.slots, _factored(mean, right), strict=True):
                slot.of(update).copy_(factor.view(slot.shape) - slot.of(x))
        return update


def _factored(product: Tensor, old_right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best L and K for the product. A rank that it lacks keeps its row of K, so that it can still learn."""
    vectors, values, rows = torch.linalg.svd(product, full_matrices=False)
    rank = min(int((values > _LEAST_SINGULAR_VALUE).sum()), len(old_right))
    left = product.new_zeros(len(product), len(old_right))
    left[:, :rank] = vectors[:, :rank] * values[:rank]
    return left, torch.cat([rows[:rank], old_right[rank:]])


MERGES = {"pad": PaddedMerge, "norm": NormMerge, "svd": SvdMerge}
