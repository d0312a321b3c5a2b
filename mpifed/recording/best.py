"""`run.keep_best`: the global model of the round that did best on the validation samples."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from mpifed.evaluation.finish_criteria import merit, row_of
from mpifed.experiment.scores import cross_entropy_column
from mpifed.front_end import option
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State, model_arrays, weights_in
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class BestModel:
    """A round that is evaluated only for being the last may be the best, but not once the run is extended."""

    def __init__(self, setup: Setup, checkpoint: Checkpoint | None) -> None:
        self._setup, self._is_kept = setup, setup.experiment.run.keep_best
        self._weights, self._regular_round, self._merit = setup.initial, -1, -math.inf
        self._cross_entropy = cross_entropy_column(dict(setup.experiment.model), "validation")
        if checkpoint and "best_merit" in checkpoint.attributes:
            # Merits of two kinds cannot be compared, so a run goes on with the kind that it began with.
            self._cross_entropy = checkpoint.attributes.get("best_cross_entropy_column") or None
            self._is_kept = True  # or leaving the key out on resuming would lose it
            self._weights = weights_in(checkpoint, setup.model, "best/")
            self._regular_round, self._merit = (
                checkpoint.attributes[f"best_{key}"] for key in ("regular_round", "merit")
            )
        self.starts_late = bool(self._is_kept and self._regular_round < 0 and checkpoint and checkpoint.round)
        self.round = self._regular_round

    def recall(self, rounds: Mapping[str, Array], state: State) -> None:
        """Where the key is set on resuming. The earlier rounds' models are gone, but the best must beat them too."""
        if not self.starts_late:
            return
        earlier = filter(self._setup.experiment.run.is_regular, range(state.clock.round))
        merits = {number: self._merit_of(row_of(rounds, number)) for number in earlier}
        self._merit = max((found for found in merits.values() if not math.isnan(found)), default=-math.inf)
        if self._setup.experiment.run.is_regular(state.clock.round):
            self.note(state, row_of(rounds, state.clock.round))
        if self.round < 0 and self._merit > -math.inf:
            best = next(number for number, found in merits.items() if found == self._merit)
            log.warning(
                f"Round {best} is the best so far, and run.keep_best was off then. No model is kept unless a later "
                f"round does better. To get that one, start again with {option('--overwrite')}."
            )

    def _merit_of(self, row: Mapping[str, float]) -> float:
        return merit(row, "validation", self._cross_entropy)

    def note(self, state: State, row: Mapping[str, float]) -> None:
        if self._is_kept and (found := self._merit_of(row)) > self._merit:
            self.round = state.clock.round
            if self._setup.experiment.run.is_regular(self.round):
                self._weights, self._regular_round, self._merit = state.weights, self.round, found

    def attributes(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "best_round": self.round,
            "best_regular_round": self._regular_round,
            "best_merit": self._merit,
        }
        stored["best_cross_entropy_column"] = self._cross_entropy or ""
        return stored if self.round >= 0 else {}

    def arrays(self) -> dict[str, Array]:
        return model_arrays(self._weights, self._setup.model, "best/") if self.round >= 0 else {}
