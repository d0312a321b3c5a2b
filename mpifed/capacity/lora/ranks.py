"""The capacity of `capacity.kind = "lora"`."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from mpifed.algorithms.weighting import Weigher
from mpifed.capacity.base import Engines
from mpifed.capacity.kinds.lora import UnequalRanks
from mpifed.capacity.levelled import Levelled
from mpifed.capacity.lora.adapters import cuts_by_rank, find_adapters
from mpifed.capacity.lora.engine import MaskedEngine
from mpifed.capacity.lora.merges import MERGES, RankLevels
from mpifed.capacity.portion import Portion
from mpifed.engine.base import Engine
from mpifed.engine.loader import BatchLoader
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.model import Model, Weights
from mpifed.uploads.aggregator import Aggregation, Aggregator, RoundContext


class LowerRanks(Levelled):
    """Each job trains the first ranks of the adapters."""

    def __init__(self, experiment: Experiment, model: Model) -> None:
        assert isinstance(experiment.capacity, UnequalRanks.Settings)
        adapters = find_adapters(model)
        super().__init__(experiment, model, cuts_by_rank(adapters))
        self._merge = experiment.capacity.merge
        self._mask = cache(self._new_mask)

        personal = [slot.name for adapter in adapters for slot in adapter.slots if slot.name in model.personal]
        if personal and self._merge != "pad":
            raise BadInput(
                f"capacity.merge = {self._merge} needs both factors of each adapter, and {personal[0]} is personal. "
                "Use pad."
            )
        self._adapters = adapters

    def step_share(self, width: float) -> float:
        """The frozen base does nearly all the work, at any rank."""
        return 1.0

    def standing_alone(self, weights: Weights, portion: Portion) -> tuple[Model, Weights]:
        return self.model, Weights(torch.where(self._mask(portion.width), weights.parameters, 0), weights.buffers)

    def aggregator(self, usual: Aggregator) -> Aggregator:
        shared_size = self.model.layout.shared_sizes[0]
        levels = RankLevels(
            self._adapters,
            rank=lambda width: self.cuts.counts(width)[0],
            mask=lambda width: self._mask(width)[:shared_size],
        )
        return _RankAggregator(usual.weigher, self._merge, levels)

    def engines(self, whole: Engine, name: str, loader: BatchLoader) -> Engines:
        def engine_of(portions: Sequence[Portion]) -> Engine:
            width = portions[0].width
            return whole if width == 1 else MaskedEngine(whole, loader, self._mask(width))

        return engine_of

    def _new_mask(self, width: float) -> Tensor:
        return self.held([self.leading(width)])[0]


class _RankAggregator(Aggregator):
    def __init__(self, weigher: Weigher, merge: str, levels: RankLevels) -> None:
        super().__init__(weigher)
        self._merge = MERGES[merge]
        self._levels = levels

    def begin(self, context: RoundContext) -> Aggregation:
        return self._merge(context, self._levels)

    def held(self, context: RoundContext) -> Tensor | None:
        if self.experiment.has(Trait.REFACTORS) or not len(context.plan.used):
            return None
        return self._levels.mask(float(context.plan.used["capacity"].max()))
