"""The global model on the held-out samples."""

import numpy as np
import torch

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.measure import Measure, Scores
from mpifed.evaluation.metrics import Metrics, metric_columns
from mpifed.evaluation.tally import Tally
from mpifed.ragged import Groups
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class GlobalModel(Measure):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        federation, task = self.problem.federation, self.problem.model.task
        own_test, own_validation = federation.test.rows, federation.validation.rows
        sets = {
            "test": own_test if len(own_test) else federation.common_test,
            "validation": own_validation if len(own_validation) else federation.common_validation,
            "central": federation.common_test if len(own_test) else own_test,
            "unseen": federation.unseen.rows,
        }
        self._sets = {
            name: Chunks(worker, Groups(rows, np.array([len(rows)]))) for name, rows in sets.items() if len(rows)
        }
        self._client_sizes, self._unmeasured = {"test": federation.test.sizes} if len(own_test) else {}, set[str]()
        self.columns = {key: column for name in self._sets for key, column in metric_columns(task, name).items()}

    @torch.no_grad()
    def fill(self, scores: Scores, state: State) -> None:
        for name, chunks in self._sets.items():
            tally = Tally(chunks, metrics := Metrics(chunks, name, self._unmeasured), self._client_sizes.get(name))
            with self.worker.world.together(self.worker.listen):
                tally.add_with(chunks.mine(), state.weights)
            tally.reduce()
            scores.row.update({key: float(mean) for key, mean in tally.total().means(name).items()}, **metrics.row())
            if name in self._client_sizes:
                scores.by_client.update(tally.by_client().means(name))
        scores.row.pop("central_loss", None)
