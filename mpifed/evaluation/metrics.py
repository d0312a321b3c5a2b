"""The user's metrics on one set of samples. One that gives a sum and a count needs no outputs kept."""

import logging
import math
from typing import Any

import numpy as np
from torch import Tensor

from mpifed.errors import BadInput, blamed_on
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.kept_outputs import KeptOutputs
from mpifed.models.tasks.base import Task
from mpifed.randomness import seed_globals
from mpifed.storage.columns import Column

log = logging.getLogger(__name__)
_CURE = "Make it return one number for (outputs, targets), or a sum and a count."
_SETS = {
    "test": ("", "the test samples"),
    "validation": ("validation_", "the validation samples"),
    "unseen": ("unseen_", "the unseen clients' samples"),
    "personal": ("personal_", "the personal models' test samples"),
    "personal_validation": ("personal_validation_", "the personal models' validation samples"),
}


def metric_columns(task: Task, name: str) -> dict[str, Column]:
    """For the set of that name."""
    if name not in _SETS:
        return {}
    prefix, samples = _SETS[name]
    return {f"{prefix}metric_{metric}": Column(f"Your metric {metric} on {samples}") for metric in task.metrics}


class Metrics:
    def __init__(self, chunks: Chunks, name: str, unmeasured: set[str]) -> None:
        """`unmeasured` collects the columns that have failed, so that each is told once."""
        self._chunks, self._model, self._set = chunks, chunks.worker.setup.model, name
        self._unmeasured = unmeasured
        self.columns = dict(zip(self._model.task.metrics, metric_columns(self._model.task, name), strict=False))
        self._sums = {
            name: np.zeros((len(chunks.counts), 2)) for name in self.columns if name in self._model.streamed_metrics
        }
        self._kept = KeptOutputs(chunks)

    def add(self, number: int, outputs: Tensor, targets: Tensor) -> None:
        for name, sums in self._sums.items():
            with blamed_on(f"The metric {name} failed", _CURE):
                sums[number] = [float(part) for part in self._call(name, outputs, targets)]
        if len(self._sums) < len(self.columns):
            self._kept.add(number, outputs)

    def row(self) -> dict[str, float]:
        """On all ranks together. It is whole on rank 0."""
        world, found = self._chunks.worker.world, {}
        for name, sums in self._sums.items():
            world.allreduce(sums.ravel())  # exact: each entry comes from one rank
            total, count = sums.sum(axis=0)
            found[self.columns[name]] = total / count if count else math.nan
        if others := [name for name in self.columns if name not in self._sums]:
            whole = self._kept.gathered()
            with world.together():
                if whole:
                    found |= {self.columns[name]: self._on_the_whole(name, *whole) for name in others}
        return found

    def _on_the_whole(self, name: str, outputs: Tensor, targets: Tensor) -> float:
        try:
            with blamed_on(f"The metric {name} failed", _CURE):
                return float(self._call(name, outputs, targets))
        except BadInput as failure:
            if self._set == "test":
                raise
            # One that was written for the test set alone must not end a run.
            if self.columns[name] not in self._unmeasured:
                self._unmeasured.add(self.columns[name])
                log.warning(f"{self.columns[name]} is left empty. {failure}")
            return math.nan

    def _call(self, name: str, outputs: Tensor, targets: Tensor) -> Any:
        seed_globals(0)
        task = self._model.task
        return task.metrics[name](*(values.clone() for values in task.paired(outputs, targets)))
