"""The measures that an experiment asks for."""

from collections.abc import Callable

import torch

from mpifed.aggregation.private import PrivateMean
from mpifed.evaluation.global_model import GlobalModel
from mpifed.evaluation.measure import Measure, Scores
from mpifed.evaluation.objective import Distance, GradientNorm
from mpifed.evaluation.personal_models import PersonalModels
from mpifed.evaluation.privacy_spent import PrivacySpent
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class Evaluator:
    def __init__(self, worker: Worker, clients: ClientStates, listen: Callable[[], object]) -> None:
        problem = worker.problem
        self._measures: list[Measure] = [] if problem.model.personal else [GlobalModel(worker, listen)]
        if problem.model.personal or problem.runner.personalizes:
            self._measures.append(PersonalModels(worker, listen, clients))
        if problem.experiment.run.gradient_norm:
            self._measures.append(GradientNorm(worker, listen))
        if problem.model.task.optimum is not None:
            self._measures.append(Distance(worker, listen))
        if isinstance(problem.aggregator, PrivateMean):
            self._measures.append(PrivacySpent(worker, listen, problem.aggregator))
        self.columns = {name: column for measure in self._measures for name, column in measure.columns.items()}

    @torch.no_grad()
    def evaluate(self, state: State) -> Scores:
        """On all ranks together."""
        scores = Scores()
        for measure in self._measures:
            measure.fill(scores, state)
        return scores
