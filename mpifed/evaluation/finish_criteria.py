"""When a run is finished: after `rounds`, or earlier by `[stop]` or by a part's limit."""

import math
from collections.abc import Mapping

from mpifed.algorithms.parts import RoundLimit
from mpifed.evaluation.merit import merit, validation_row
from mpifed.evaluation.regular_rounds import RoundSpan, is_regular, span_in
from mpifed.experiment.scores import cross_entropy_column
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.jobs import SAME_INSTANT, ClockState


class FinishCriteria:
    """Decides whether a run is finished.

    It knows nothing that the checkpoint and the trace do not hold, so `[stop]` may change on resuming.
    """

    def __init__(self, setup: Setup, state: State) -> None:
        experiment = setup.experiment
        self._experiment = experiment
        self._stop = experiment.stop
        self._samples = experiment.validation_set
        self._cross_entropy_column = cross_entropy_column(dict(experiment.model), self._samples)

        self._limit = RoundLimit(experiment.rounds, reason="")
        for part in setup.parts:
            limit = part.round_limit(state.server)
            if limit and limit.last_round < self._limit.last_round:
                self._limit = limit

        self._best_merit = -math.inf
        self._evaluations_since_best = 0
        self._met_by_validation = ""

    def reason(self, clock: ClockState) -> str | None:
        """Return why the run is finished, or None if it goes on. Having had its rounds is an empty reason."""
        if self._met_by_validation:
            return self._met_by_validation
        if self._stop.sim_seconds and clock.time * (1 + SAME_INSTANT) >= self._stop.sim_seconds:
            return "stop.sim_seconds was reached"
        if clock.round >= self._limit.last_round:
            return self._limit.reason
        return None

    def evaluates(self, began: float, clock: ClockState) -> bool:
        """Return whether the round from the time `began` to `clock` is evaluated. The last one always is."""
        span = RoundSpan(clock.round, began, clock.time)
        return is_regular(self._experiment.run, span) or self.reason(clock) is not None

    def note(self, span: RoundSpan, row: Mapping[str, float]) -> None:
        """Take in a round's scores. Only the regular evaluations count, which a longer run would have too."""
        if not is_regular(self._experiment.run, span):
            return
        score = merit(row, self._samples, self._cross_entropy_column)
        if math.isnan(score):
            return
        if score > self._best_merit:
            self._best_merit = score
            self._evaluations_since_best = 0
        else:
            self._evaluations_since_best += 1
        self._met_by_validation = self._criterion_met_by(row)

    def replay(self, rounds: Mapping[str, Array], last_round: int) -> None:
        """Take in the scores of a resumed run's earlier rounds, from the columns of its /rounds."""
        for round_number in range(last_round + 1):
            self.note(span_in(rounds["sim_time"], round_number), validation_row(rounds, round_number))

    def _criterion_met_by(self, row: Mapping[str, float]) -> str:
        stop = self._stop
        if stop.accuracy is not None and row.get(f"{self._samples}_accuracy", math.nan) >= stop.accuracy:
            return "stop.accuracy was reached"
        if stop.loss is not None and row.get(f"{self._samples}_loss", math.nan) <= stop.loss:
            return "stop.loss was reached"
        if stop.patience and self._evaluations_since_best >= stop.patience:
            return "stop.patience ran out"
        return ""
