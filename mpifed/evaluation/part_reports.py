"""What the parts of the round report when it is evaluated, such as the epsilon spent so far."""

from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class PartReports(Scorer):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.columns = {name: column for part in self.setup.parts for name, column in part.evaluation_columns.items()}

    def fill(self, scores: Scores, state: State) -> None:
        if self.worker.world.rank == 0:
            for part in self.setup.parts:
                scores.row.update(part.evaluation_row(state.clock.round, state.server))
