"""Scoring the global model on the held-out samples."""

import torch

from mpifed.data.federation import Federation
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.columns import mean_scores, optional_columns
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.tally import Tally
from mpifed.evaluation.user_metrics import UserMetrics
from mpifed.ragged import Array
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column


class GlobalModelScorer(Scorer):
    """Scores each set of held-out samples as a whole, and the clients' own test samples also by client."""

    scores_global_model = True

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        federation = self.setup.federation
        self._sets = {name: Chunks.of_one_group(worker, rows) for name, rows in held_out_sets(federation).items()}
        self._client_sizes = {"test": federation.test.sizes} if len(federation.test.rows) else {}
        self._failed_columns: set[str] = set()

        columns = optional_columns(self.setup.model.task, self._sets)
        if "central" in self._sets:
            columns["central_loss"] = Column("Global model's mean loss on the common test set")
        self.columns = columns

    @torch.no_grad()
    def score(self, state: State) -> Scores:
        scores = Scores()
        for name, chunks in self._sets.items():
            metrics = UserMetrics(chunks, name, self._failed_columns)
            tally = Tally(chunks, metrics, self._client_sizes.get(name))
            with self.worker.world.together(self.worker.listen):
                tally.add_with_one_model(chunks.mine(), state.weights)
            tally.allreduce()
            tally.check_outputs(state.clock.round)

            scores.row.update(mean_scores(self.setup.model.task, name, tally.total()))
            scores.row.update(metrics.row())
            if name in self._client_sizes:
                scores.by_client.update(tally.by_client().means(name))
        return scores


def held_out_sets(federation: Federation) -> dict[str, Array]:
    """Return the rows of each set that has any.

    The test set is the clients' own test samples, or else the common test set. With both, the common one is `central`.
    """
    clients_have_test_samples = len(federation.test.rows) > 0
    sets = {
        "test": federation.test.rows if clients_have_test_samples else federation.common_test,
        "validation": federation.validation_rows,
    }
    if clients_have_test_samples:
        sets["central"] = federation.common_test
    sets["unseen"] = federation.unseen.rows
    return {name: rows for name, rows in sets.items() if len(rows)}
