"""The user's metrics on one set of samples.

A metric that returns a sum and a count is streamed: it sees one chunk at a time. Any other sees the whole set's
outputs at once, on rank 0.
"""

import logging
import math
from typing import Any

import numpy as np
from torch import Tensor

from mpifed.errors import BadInput, blamed_on
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.columns import metric_column_names
from mpifed.evaluation.kept_outputs import KeptOutputs
from mpifed.randomness import seed_globals

log = logging.getLogger(__name__)
_CURE = "Make it return one number for (outputs, targets), or a sum and a count."


class UserMetrics:
    """The metrics in one evaluation of one set."""

    def __init__(self, chunks: Chunks, set_name: str, failed_columns: set[str]) -> None:
        """`failed_columns` lasts from one evaluation to the next, so that each failure is reported once."""
        model = chunks.worker.setup.model
        self._task = model.task
        self._world = chunks.worker.world
        self._set_name = set_name
        self._failed_columns = failed_columns
        self.columns = metric_column_names(model.task, set_name)
        """The column of each metric."""

        streamed = [metric for metric in self.columns if metric in model.streamed_metrics]
        self._streamed = {metric: np.zeros((chunks.count, 2)) for metric in streamed}
        """For each streamed metric, every chunk's sum and count."""
        self._unstreamed = [metric for metric in self.columns if metric not in self._streamed]
        self._kept = KeptOutputs(chunks)

    def add(self, number: int, outputs: Tensor, targets: Tensor) -> None:
        """Take one chunk's outputs."""
        for metric, by_chunk in self._streamed.items():
            with blamed_on(f"The metric {metric} failed", _CURE):
                by_chunk[number] = [float(value) for value in self._call(metric, outputs, targets)]
        if self._unstreamed:
            self._kept.add(number, outputs)

    def row(self) -> dict[str, float]:
        """Return the metrics by their columns. All ranks call this together, and only rank 0 gets every metric."""
        row = {}
        for metric, by_chunk in self._streamed.items():
            self._world.allreduce(by_chunk.ravel())  # exact: each entry comes from one rank
            total, count = by_chunk.sum(axis=0)
            row[self.columns[metric]] = total / count if count else math.nan

        if self._unstreamed:
            gathered = self._kept.gather()
            with self._world.together():
                if gathered:
                    for metric in self._unstreamed:
                        row[self.columns[metric]] = self._on_whole_set(metric, *gathered)
        return row

    def _on_whole_set(self, metric: str, outputs: Tensor, targets: Tensor) -> float:
        try:
            with blamed_on(f"The metric {metric} failed", _CURE):
                return float(self._call(metric, outputs, targets))
        except BadInput as failure:
            # A metric that was written for the test set alone must not end a run by failing on another.
            if self._set_name == "test":
                raise
            column = self.columns[metric]
            if column not in self._failed_columns:
                self._failed_columns.add(column)
                log.warning(f"{column} is left empty. {failure}")
            return math.nan

    def _call(self, metric: str, outputs: Tensor, targets: Tensor) -> Any:
        """Call a metric on copies and with a fixed seed, so that it can disturb neither another metric nor itself."""
        seed_globals(0)
        arguments = [values.clone() for values in self._task.paired(outputs, targets)]
        return self._task.metrics[metric](*arguments)
