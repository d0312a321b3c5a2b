"""The epsilon that the rounds so far have spent."""

from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker
from mpifed.storage.columns import Column
from mpifed.uploads.privacy.private_mean import PrivateMean


class PrivacySpent(Scorer):
    def __init__(self, worker: Worker, mean: PrivateMean) -> None:
        super().__init__(worker)
        self._mean = mean
        self.columns = {"epsilon": Column(f"Epsilon so far at delta {mean.settings.delta:g}, {mean.budget.basis}")}

    def fill(self, scores: Scores, state: State) -> None:
        if self.worker.world.rank == 0:
            scores.row["epsilon"] = self._mean.budget.epsilon(state.clock.round, self._mean.noise(state.server))
