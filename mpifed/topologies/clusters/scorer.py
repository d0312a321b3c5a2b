"""Scoring each client on the model that it picks."""

import numpy as np

from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.columns import mean_scores, optional_columns
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.tally import Tally
from mpifed.evaluation.user_metrics import UserMetrics
from mpifed.ragged import Array, Groups
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.topologies.clusters.picking import all_picks


class ClusterScorer(Scorer):
    """Gives the personal scores and each client's `node`. A pick never depends on held-out samples."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        federation = self.setup.federation
        sets = {"personal": federation.test, "personal_validation": federation.validation}
        self._sets = {name: groups for name, groups in sets.items() if len(groups.rows)}
        self._failed_columns: set[str] = set()
        self.columns = optional_columns(self.setup.model.task, self._sets)

    def score(self, state: State) -> Scores:
        picks = all_picks(self.worker, state)
        scores = Scores(by_client={"node": picks})
        for name in self._sets:
            self._add_scores_on(name, state, picks, scores)
        return scores

    def _add_scores_on(self, name: str, state: State, picks: Array, scores: Scores) -> None:
        """Score one set. The samples of a cluster's clients are one group of chunks."""
        samples = self._sets[name]
        by_cluster = np.argsort(picks, kind="stable")
        cluster_sizes = np.bincount(picks, samples.sizes, len(state.models)).astype(np.int64)
        chunks = Chunks(self.worker, Groups(samples.rows_of(by_cluster), cluster_sizes))
        metrics = UserMetrics(chunks, name, self._failed_columns)
        tally = Tally(chunks, metrics, samples.sizes[by_cluster])

        with self.worker.world.together(self.worker.listen):
            for cluster, model in enumerate(state.models):
                numbers = chunks.by_group.rows_of(np.array([cluster]))
                tally.add_with_one_model(np.intersect1d(numbers, chunks.mine()), model)
        tally.allreduce()
        tally.check_outputs(state.clock.round)

        scores.row.update(mean_scores(self.setup.model.task, name, tally.total()))
        scores.row.update(metrics.row())
        if name == "personal":
            places = np.argsort(by_cluster)
            scores.by_client.update({column: means[places] for column, means in tally.by_client().means(name).items()})
