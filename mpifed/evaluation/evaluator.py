"""Evaluating a round with all the scorers that its experiment calls for."""

import torch

from mpifed.capacity.levelled import Levelled
from mpifed.evaluation.global_model import GlobalModelScorer
from mpifed.evaluation.levels import LevelScorer
from mpifed.evaluation.objective import DistanceScorer, GradientNormScorer
from mpifed.evaluation.part_reports import PartReportScorer
from mpifed.evaluation.personal_models import PersonalModelScorer
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.static_norm import with_statistics
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class Evaluator:
    """A run's scorers, as one."""

    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        self._worker = worker
        self._scorers = worker.setup.topology.scorers(_scorers(worker, clients), worker, clients)
        self.columns = {name: column for scorer in self._scorers for name, column in scorer.columns.items()}
        """The columns of /rounds that they fill, beyond those that every trace has."""

    @torch.no_grad()
    def evaluate(self, state: State) -> Scores:
        """Return all scores of that state. All ranks call this together."""
        state = with_statistics(self._worker, state)
        all_scores = Scores()
        for scorer in self._scorers:
            scores = scorer.score(state)
            all_scores.row.update(scores.row)
            all_scores.by_client.update(scores.by_client)
        return all_scores


def _scorers(worker: Worker, clients: ClientStates) -> list[Scorer]:
    setup = worker.setup
    scorers: list[Scorer] = []
    if not setup.model.personal:  # with personal layers, no client has the global model
        scorers.append(GlobalModelScorer(worker))
        if isinstance(setup.capacity, Levelled):
            scorers.append(LevelScorer(worker, setup.capacity))
    if setup.model.personal or setup.runner.personalizes:
        scorers.append(PersonalModelScorer(worker, clients))
    if setup.experiment.run.gradient_norm:
        scorers.append(GradientNormScorer(worker))
    if setup.model.task.optimum is not None:
        scorers.append(DistanceScorer(worker))
    scorers.append(PartReportScorer(worker))
    return scorers
