"""The global model on the held-out samples."""

import numpy as np
import torch

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.cross_entropy import cross_entropy_columns, cross_entropy_row
from mpifed.evaluation.metrics import Metrics, metric_columns
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.tally import Tally
from mpifed.ragged import Groups
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column


class GlobalModelScorer(Scorer):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        federation, task = self.setup.federation, self.setup.model.task
        own_test = federation.test.rows
        sets = {
            "test": own_test if len(own_test) else federation.common_test,
            "validation": federation.validation_rows,
            "central": federation.common_test if len(own_test) else own_test,
            "unseen": federation.unseen.rows,
        }
        self._sets = {
            name: Chunks(worker, Groups(rows, np.array([len(rows)]))) for name, rows in sets.items() if len(rows)
        }
        self._client_sizes, self._unmeasured = {"test": federation.test.sizes} if len(own_test) else {}, set[str]()
        self.columns = {key: column for name in self._sets for key, column in metric_columns(task, name).items()}
        for name in self._sets:
            self.columns |= cross_entropy_columns(task, name)
        if "central" in self._sets:
            self.columns["central_loss"] = Column("Global model's mean loss on the common test set")

    @torch.no_grad()
    def fill(self, scores: Scores, state: State) -> None:
        for name, chunks in self._sets.items():
            tally = Tally(chunks, metrics := Metrics(chunks, name, self._unmeasured), self._client_sizes.get(name))
            with self.worker.world.together(self.worker.listen):
                tally.add_with(chunks.mine(), state.weights)
            tally.reduce()
            tally.check_outputs(state.clock.round)
            total = tally.total()
            scores.row.update({key: float(mean) for key, mean in total.means(name).items()})
            scores.row.update(cross_entropy_row(self.setup.model.task, name, total) | metrics.row())
            if name in self._client_sizes:
                scores.by_client.update(tally.by_client().means(name))
