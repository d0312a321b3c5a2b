"""The measures that an experiment asks for."""

import torch

from mpifed.evaluation.global_model import GlobalModelScorer
from mpifed.evaluation.objective import Distance, GradientNorm
from mpifed.evaluation.part_reports import PartReports
from mpifed.evaluation.personal_models import PersonalModels
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class Evaluator:
    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        setup = worker.setup
        self._measures: list[Scorer] = [] if setup.model.personal else [GlobalModelScorer(worker)]
        if setup.model.personal or setup.runner.personalizes:
            self._measures.append(PersonalModels(worker, clients))
        if setup.experiment.run.gradient_norm:
            self._measures.append(GradientNorm(worker))
        if setup.model.task.optimum is not None:
            self._measures.append(Distance(worker))
        self._measures.append(PartReports(worker))
        self.columns = {name: column for measure in self._measures for name, column in measure.columns.items()}

    @torch.no_grad()
    def evaluate(self, state: State) -> Scores:
        """On all ranks together."""
        scores = Scores()
        for measure in self._measures:
            measure.fill(scores, state)
        return scores
