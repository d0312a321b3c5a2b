"""The global model on the held-out samples."""

from collections.abc import Callable

import numpy as np

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.measure import Measure, Scores
from mpifed.evaluation.metrics import metric_columns
from mpifed.evaluation.tally import Tally
from mpifed.ragged import Groups
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class GlobalModel(Measure):
    def __init__(self, worker: Worker, listen: Callable[[], object]) -> None:
        super().__init__(worker, listen)
        federation, self._task = self.problem.federation, self.problem.model.task
        own_test, own_validation = federation.test.rows, federation.validation.rows
        sets = {
            "test": own_test if len(own_test) else federation.common_test,
            "validation": own_validation if len(own_validation) else federation.common_validation,
            "central": federation.common_test if len(own_test) else own_test,
        }
        self._sets = {
            name: Chunks(worker, Groups(rows, np.array([len(rows)]))) for name, rows in sets.items() if len(rows)
        }
        self._test_sizes = federation.test.sizes if len(own_test) else None
        self.columns = {key: column for name in self._sets for key, column in metric_columns(self._task, name).items()}

    def fill(self, scores: Scores, state: State) -> None:
        tallies = {
            name: Tally(chunks, name, self._test_sizes if name == "test" else None)
            for name, chunks in self._sets.items()
        }
        with self.worker.world.together(self.listen):
            for name, chunks in self._sets.items():
                mine, weights = chunks.mine(), state.weights
                tallies[name].add(mine, weights.parameters[None], weights.buffers.repeated(1), np.zeros_like(mine))
        for name, tally in tallies.items():
            tally.reduce()
            scores.row[f"{name}_accuracy"] = tally.accuracy()
            if name != "central":
                scores.row[f"{name}_loss"] = tally.loss()
            if (by_client := tally.accuracy_by_client()) is not None:
                scores.by_client["test_accuracy"] = by_client
            scores.row.update(tally.metrics.row())
