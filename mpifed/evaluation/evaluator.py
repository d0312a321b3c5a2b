"""The measures that an experiment asks for."""

import torch

from mpifed.evaluation.global_model import GlobalModel
from mpifed.evaluation.measure import Measure, Scores
from mpifed.evaluation.objective import Distance, GradientNorm
from mpifed.evaluation.personal_models import PersonalModels
from mpifed.evaluation.privacy_spent import PrivacySpent
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class Evaluator:
    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        problem = worker.problem
        self._measures: list[Measure] = [] if problem.model.personal else [GlobalModel(worker)]
        if problem.model.personal or problem.runner.personalizes:
            self._measures.append(PersonalModels(worker, clients))
        if problem.experiment.run.gradient_norm:
            self._measures.append(GradientNorm(worker))
        if problem.model.task.optimum is not None:
            self._measures.append(Distance(worker))
        if problem.privacy:
            self._measures.append(PrivacySpent(worker, problem.privacy))
        self.columns = {name: column for measure in self._measures for name, column in measure.columns.items()}

    @torch.no_grad()
    def evaluate(self, state: State) -> Scores:
        """On all ranks together."""
        scores = Scores()
        for measure in self._measures:
            measure.fill(scores, state)
        return scores
