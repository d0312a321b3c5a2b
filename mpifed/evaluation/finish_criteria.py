"""When a run is finished: after `rounds`, or earlier by `[stop]`."""

import math
from collections.abc import Mapping

from mpifed.experiment.scores import cross_entropy_column
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State
from mpifed.schedule.availability import SAME_INSTANT
from mpifed.schedule.jobs import ClockState


def merit(row: Mapping[str, float], samples: str, cross_entropy: str | None) -> float:
    """Higher is better: the accuracy on that set, or the loss negated where there is none.

    A language model is judged by the column `cross_entropy`.
    """
    if cross_entropy:
        return -row.get(cross_entropy, math.nan)
    accuracy = row.get(f"{samples}_accuracy", math.nan)
    return -row.get(f"{samples}_loss", math.nan) if math.isnan(accuracy) else accuracy


def row_of(rounds: Mapping[str, Array], number: int) -> dict[str, float]:
    return {name: float(values[number]) for name, values in rounds.items() if "validation" in name}


class FinishCriteria:
    """It knows nothing that the checkpoint and the trace do not, so `[stop]` may change on resuming."""

    def __init__(self, setup: Setup, state: State) -> None:
        self._experiment, self._stop = setup.experiment, setup.experiment.stop
        self._prefix = "personal_validation" if setup.experiment.has(Trait.NO_GLOBAL_MODEL) else "validation"
        self._cross_entropy = cross_entropy_column(dict(setup.experiment.model), self._prefix)
        self._best, self._evaluations_since, self._reached = -math.inf, 0, ""
        self._last_round, self._spent = self._experiment.rounds, ""
        for part in setup.parts:
            limit = part.round_limit(state.server)
            if limit and limit.last_round < self._last_round:
                self._last_round, self._spent = limit

    def recall(self, rounds: Mapping[str, Array], up_to: int) -> None:
        for number in range(up_to + 1):
            self.note(number, row_of(rounds, number))

    def note(self, number: int, row: Mapping[str, float]) -> None:
        if not self._experiment.run.is_regular(number):
            return
        accuracy, loss = (row.get(f"{self._prefix}_{name}", math.nan) for name in ("accuracy", "loss"))
        if math.isnan(score := merit(row, self._prefix, self._cross_entropy)):
            return
        self._evaluations_since = 0 if score > self._best else self._evaluations_since + 1
        self._best, stop = max(self._best, score), self._stop
        reached = {
            "stop.accuracy was reached": stop.accuracy is not None and accuracy >= stop.accuracy,
            "stop.loss was reached": stop.loss is not None and loss <= stop.loss,
            "stop.patience ran out": stop.patience and self._evaluations_since >= stop.patience,
        }
        self._reached = next((reason for reason, applies in reached.items() if applies), "")

    def reason(self, clock: ClockState) -> str | None:
        """None if the run goes on. It is empty if the run has simply had its rounds."""
        if self._stop.sim_seconds and clock.time * (1 + SAME_INSTANT) >= self._stop.sim_seconds:
            return self._reached or "stop.sim_seconds was reached"
        return self._reached or (self._spent if clock.round >= self._last_round else None)

    def evaluates(self, clock: ClockState) -> bool:
        """The last round is always evaluated."""
        return self._experiment.evaluates(clock.round) or self.reason(clock) is not None
