"""What the parts of the round report when it is evaluated, such as the epsilon spent so far."""

from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class PartReportScorer(Scorer):
    """Collects each part's `evaluation_row`. Only rank 0 keeps the trace, so only it asks."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.columns = {name: column for part in self.setup.parts for name, column in part.evaluation_columns.items()}

    def score(self, state: State) -> Scores:
        scores = Scores()
        if self.worker.world.rank == 0:
            for part in self.setup.parts:
                scores.row.update(part.evaluation_row(state.clock.round, state.server))
        return scores
