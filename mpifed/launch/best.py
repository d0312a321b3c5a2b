"""`run.keep_best`: the global model of the round that did best on the validation samples."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from mpifed.launch.ending import merit
from mpifed.ragged import Array
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State, model_arrays, weights_in
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class BestModel:
    """A round that is evaluated only for being the last may be the best, but not once the run is extended."""

    def __init__(self, problem: Problem, checkpoint: Checkpoint | None) -> None:
        self._problem, self._is_kept = problem, problem.experiment.run.keep_best
        self._weights, self._regular_round, self._merit = problem.initial, -1, -math.inf
        if checkpoint and "best_merit" in checkpoint.attributes:
            self._is_kept = True  # or leaving the key out on resuming would lose it
            self._weights = weights_in(checkpoint, problem.model, "best/")
            self._regular_round, self._merit = (
                checkpoint.attributes[f"best_{key}"] for key in ("regular_round", "merit")
            )
        elif self._is_kept and checkpoint and checkpoint.round:
            log.warning(f"run.keep_best was off so far, so it chooses among the rounds after {checkpoint.round}.")
        self.round = self._regular_round

    def note(self, state: State, row: Mapping[str, float]) -> None:
        if self._is_kept and (found := merit(row, "validation")) > self._merit:
            self.round = state.clock.round
            if self._problem.experiment.run.is_regular(self.round):
                self._weights, self._regular_round, self._merit = state.weights, self.round, found

    def attributes(self) -> dict[str, Any]:
        stored = {"best_round": self.round, "best_regular_round": self._regular_round, "best_merit": self._merit}
        return stored if self.round >= 0 else {}

    def arrays(self) -> dict[str, Array]:
        return model_arrays(self._weights, self._problem.model, "best/") if self.round >= 0 else {}
