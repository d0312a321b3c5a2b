"""The capacity of the kinds that slice."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from mpifed.capacity.base import Engines
from mpifed.capacity.kinds.base import SliceSettings
from mpifed.capacity.levelled import Levelled
from mpifed.capacity.portion import Portion, flags
from mpifed.capacity.slicing.analysis import sliceable_graph
from mpifed.capacity.slicing.engine import SlicedEngine, SmallEngine
from mpifed.capacity.slicing.narrowing import check_groups, multiply_adds, narrowed
from mpifed.capacity.slicing.network import slice_model
from mpifed.capacity.stages import HolderMasks
from mpifed.data.federation import Federation
from mpifed.engine.base import Engine
from mpifed.engine.choice import EngineChoice, choose_engine
from mpifed.engine.loader import BatchLoader
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.models.model import Model, Weights
from mpifed.ragged import Array
from mpifed.randomness import streams_set_aside
from mpifed.uploads.stage import Pipeline


class Slices(Levelled):
    """Each job trains a narrower network, and each coordinate is averaged over the jobs that hold it."""

    def __init__(self, experiment: Experiment, federation: Federation, model: Model, taught_labels: Array) -> None:
        assert isinstance(experiment.capacity, SliceSettings)
        self._graph = sliceable_graph(model, federation.input_shape)
        super().__init__(experiment, model, self._graph.cuts)
        self._scales = experiment.capacity.scaler
        self.masks_labels = experiment.capacity.mask_labels
        self._federation = federation
        self._labels = taught_labels
        self._model_at = cache(self._new_model)

        for width in self.levels:
            check_groups(self._graph, width)
        if self.masks_labels and (federation.corpus.task != "classification" or self.cuts.class_axis is None):
            raise BadInput("capacity.mask_labels needs a last layer with one row for each of some classes. Remove it.")
        whole_work = multiply_adds(self._graph, 1)
        self._step_shares = {width: multiply_adds(self._graph, width) / whole_work for width in self.levels}

    def step_share(self, width: float) -> float:
        return self._step_shares[width]

    def standing_alone(self, weights: Weights, portion: Portion) -> tuple[Model, Weights]:
        buffers = weights.buffers._replace(floats=weights.buffers.floats[portion.floats])
        return self._model_at(portion.width, False), Weights(weights.parameters[portion.parameters], buffers)

    def portions(self, jobs: Array) -> Sequence[Portion]:
        portions = super().portions(jobs)
        if not self.masks_labels:
            return portions
        classes = map(self._classes_of, jobs["client"].tolist())
        return [replace(portion, classes=own) for portion, own in zip(portions, classes, strict=True)]

    def pipeline(self, usual: Pipeline) -> Pipeline:
        return Pipeline([*super().pipeline(usual).stages, HolderMasks(self._counted_parameters, self._counted_floats)])

    def engine_choice(self, usual: EngineChoice) -> EngineChoice:
        """The blocks of all widths have one engine, and the stacked one lacks some layers that a slice trains with."""
        if usual.name != "stacked":
            return usual
        shape = self._federation.input_shape
        model = self._model_at(self.levels[-1], True)
        is_asynchronous = self.experiment.has(Trait.ASYNCHRONOUS)
        narrowest = choose_engine(self.experiment.run.engine, model, shape, is_asynchronous=is_asynchronous)
        if narrowest.name == usual.name:
            return usual
        return replace(choose_engine(narrowest.name, self.model, shape), reason=f"for a slice, {narrowest.reason}")

    def engines(self, whole: Engine, name: str, loader: BatchLoader) -> Engines:
        @cache
        def small_engine(width: float, is_training: bool) -> SmallEngine:
            model = self._model_at(width, is_training)
            divisors = model.read_buffers().floats[len(self.leading(width).floats) :]
            return SmallEngine(choose_engine(name, model, self._federation.input_shape).start(loader), divisors)

        def engine_of(portions: Sequence[Portion]) -> Engine:
            width = portions[0].width
            if width == 1 and portions[0].classes is None:
                return whole
            return SlicedEngine(whole, partial(small_engine, width), portions)

        return engine_of

    def _new_model(self, width: float, is_training: bool) -> Model:
        scales = is_training and self._scales and width < 1
        calls = narrowed(self._graph, width, scales, masks=is_training and self.masks_labels)
        with streams_set_aside():  # this may happen within a user's algorithm
            return slice_model(self.model, self.cuts, calls, width)

    def _classes_of(self, client: int) -> Tensor:
        labels = self._labels[self._federation.train.rows_of(np.array([client]))]
        return torch.from_numpy(np.isin(np.arange(self.model.task.outputs), labels)).to(self.model.device)

    def _counted_parameters(self, jobs: Array) -> Tensor:
        """Flag the shared parameters that each job counts as holding. The rows of classes that it lacks are not."""
        layout = self.model.layout
        places = []
        for portion in self.portions(jobs):
            if portion.classes is None or self.cuts.class_axis is None:
                places.append(portion.parameters)
                continue
            channels = list(portion.channels)
            channels[self.cuts.class_axis] = np.flatnonzero(portion.classes.cpu().numpy())
            places.append(torch.from_numpy(self.cuts.indices(layout.parameters, channels)).to(self.model.device))
        return flags(places, layout.size)[:, : layout.shared_sizes[0]]

    def _counted_floats(self, jobs: Array) -> Tensor:
        size = sum(slot.size for slot in self.model.layout.float_buffers)
        return flags([portion.floats for portion in self.portions(jobs)], size)
