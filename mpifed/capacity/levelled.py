"""What slices and lower ranks have in common: the portion of a job, and the price of a level."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpifed.capacity.base import Capacity
from mpifed.capacity.cuts import Channels, Cuts
from mpifed.capacity.kinds.base import ChannelRule
from mpifed.capacity.portion import Portion, flags
from mpifed.capacity.stages import Confinement, PortionCompression
from mpifed.experiment import registry
from mpifed.experiment.capacity import LevelSettings
from mpifed.experiment.schema import Experiment
from mpifed.models.layout import SentTensor
from mpifed.models.model import Model, Weights
from mpifed.ragged import Array
from mpifed.schedule.levels import LevelOffer, LevelPrice
from mpifed.uploads.compression.stage import CompressionStage
from mpifed.uploads.stage import Pipeline, Stage

_CACHED_PLACES = 2**23


class Levelled(Capacity, ABC):
    """Gives each job the channels that its width and the kind's rule say."""

    def __init__(self, experiment: Experiment, model: Model, cuts: Cuts) -> None:
        assert isinstance(experiment.capacity, LevelSettings)
        self.experiment = experiment
        self.model = model
        self.cuts = cuts
        self.rule: ChannelRule = registry.part("capacity", experiment.capacity.kind)()
        self.levels = experiment.capacity.widest_first
        self._settings = experiment.capacity
        # The engine, the stages and the server each ask for a block's portions.
        self._portion = lru_cache(max(_CACHED_PLACES // model.layout.size, 2))(self._new_portion)

    @abstractmethod
    def step_share(self, width: float) -> float:
        """Return the work of a step at that width, as a share of the whole model's."""

    @abstractmethod
    def standing_alone(self, weights: Weights, portion: Portion) -> tuple[Model, Weights]:
        """Return a model and its weights that evaluate as that portion of the whole does."""

    # Portions

    def channels(self, width: float, draw: int | None) -> Channels:
        """Return the channels of a job with that draw, or with None the first ones.

        They keep the whole model's order, so that GroupNorm at width 1 has the whole model's groups.
        """
        cuts = self.cuts
        channels = [np.arange(count) for count in cuts.counts(width)]
        if draw is not None:
            for axis in range(cuts.hidden):
                channels[axis] = np.sort(self.rule.channels(draw, axis, cuts.sizes[axis], len(channels[axis])))
        return channels

    def portions(self, jobs: Array) -> Sequence[Portion]:
        return list(map(self._portion, jobs["capacity"].tolist(), self.rule.draws(jobs).tolist()))

    def leading(self, width: float) -> Portion:
        """Return the portion that a level is scored and exported with: the first channels of each axis."""
        return self._portion(width, None)

    def held(self, portions: Sequence[Portion]) -> Tensor:
        """Return a row of flags for each portion, over all of the model's parameters."""
        return flags([portion.parameters for portion in portions], self.model.layout.size)

    def cut_state(self, state: Mapping[str, Any], portion: Portion) -> dict[str, Any]:
        """Return a state dict of the whole model, cut to that portion."""
        cut = dict(state)
        for key, name in self.model.layout.first_names.items():
            if name and key in cut:
                for dim, span in self.cuts.spans.get(name, {}).items():
                    cut[key] = cut[key].index_select(dim, torch.from_numpy(self.cuts.places(span, portion.channels)))
        return cut

    def _new_portion(self, width: float, draw: int | None) -> Portion:
        layout = self.model.layout
        channels = self.channels(width, draw)
        parameters = torch.from_numpy(self.cuts.indices(layout.parameters, channels))
        floats = torch.from_numpy(self.cuts.indices(layout.float_buffers, channels))
        return Portion(width, channels, parameters.to(self.model.device), floats.to(self.model.device))

    # Uploads and their prices

    def pipeline(self, usual: Pipeline) -> Pipeline:
        stages: list[Stage] = [Confinement(lambda jobs: self.held(self.portions(jobs)))]
        for stage in usual.stages:
            if isinstance(stage, CompressionStage):
                by_width = {width: self._compression_at(stage, width) for width in self.levels}
                stages.append(PortionCompression(by_width, self.portions))
            else:
                stages.append(stage)
        return Pipeline(stages)

    def offer(self, pipeline: Pipeline, model_bytes: int) -> LevelOffer:
        prices = []
        for width in self.levels:
            bytes_down = model_bytes - self._bytes_cut(self.model.layout.sent, width)
            stages = [
                self._compression_at(stage, width) if isinstance(stage, CompressionStage) else stage
                for stage in pipeline.stages
            ]
            bytes_up = Pipeline(stages).upload_bytes(bytes_down)
            prices.append(LevelPrice(width, self.step_share(width), bytes_down, bytes_up))
        return LevelOffer(self._settings, prices)

    def work(self, jobs: Array, samples: Array) -> Array:
        widths, levels = np.unique(jobs["capacity"], return_inverse=True)
        shares = np.array([self.step_share(width) for width in widths.tolist()])
        return np.asarray(np.ceil(samples * shares[levels]), np.int64)

    def _compression_at(self, whole: CompressionStage, width: float) -> CompressionStage:
        layout = self.model.layout
        shapes = {slot.name: self.cuts.shape(slot.name, slot.shape, width) for slot in layout.shared_parameters}
        repeats = [
            tensor for number, tensor in enumerate(layout.sent) if tensor.name and tensor in layout.sent[:number]
        ]
        repeated_bytes = layout.repeated_bytes_sent - self._bytes_cut(repeats, width)
        return CompressionStage(self.experiment, shapes, whole.value_bytes, repeated_bytes)

    def _bytes_cut(self, tensors: Sequence[SentTensor], width: float) -> int:
        return sum(self.cuts.values_cut(name, shape, width) * value_bytes for name, shape, value_bytes in tensors)
