"""`run.keep_best`: the global model, or the clusters' models, of the round that did best on the validation samples."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from mpifed.evaluation.merit import merit, validation_row
from mpifed.evaluation.regular_rounds import RoundSpan, is_regular, span_in
from mpifed.experiment.scores import cross_entropy_column
from mpifed.front_end import option
from mpifed.ragged import Array
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State, models_as_arrays, models_in
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_PREFIX = "best/"
_NO_ROUND = -1


class BestModel:
    """Keeps the weights of the best regularly evaluated round.

    A round that is evaluated only for being the last may be better still. It then becomes `round`, and the checkpoint
    has its model anyway. It replaces no weights, since it does not count once the run is extended.
    """

    def __init__(self, setup: Setup) -> None:
        self.round = _NO_ROUND
        self.starts_late = False
        """Whether `run.keep_best` was turned on for a run that has had rounds already."""
        self._setup = setup
        self._samples = setup.experiment.validation_set
        self._run = setup.experiment.run
        self._is_kept = setup.experiment.run.keep_best
        self._cross_entropy_column = cross_entropy_column(dict(setup.experiment.model), self._samples)
        self._models = setup.topology.initial_models(setup.initial)
        self._regular_round = _NO_ROUND
        self._merit = -math.inf

    def note(self, state: State, span: RoundSpan, row: Mapping[str, float]) -> None:
        """Take in the scores of the round that led to `state`."""
        if not self._is_kept:
            return
        score = self._merit_of(row)
        if score > self._merit:
            self.round = state.clock.round
            if is_regular(self._run, span):
                self._models = state.models
                self._regular_round = self.round
                self._merit = score

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on with the best model of a checkpoint, if it has one."""
        stored = checkpoint.attributes
        if "best_merit" in stored:
            self._is_kept = True  # or leaving the key out on resuming would lose the model
            # Merits of two kinds cannot be compared, so a run goes on with the kind that it began with.
            self._cross_entropy_column = stored.get("best_cross_entropy_column") or None
            self._models = models_in(checkpoint, self._setup, _PREFIX)
            self._regular_round = stored["best_regular_round"]
            self._merit = stored["best_merit"]
        self.round = self._regular_round
        self.starts_late = bool(self._is_kept and self._regular_round == _NO_ROUND and checkpoint.round > 0)

    def replay(self, rounds: Mapping[str, Array], state: State) -> None:
        """After a late start, take in the earlier rounds. Their models are gone, but the best must beat them too."""
        if not self.starts_late:
            return
        last_round = state.clock.round
        best_lost_round = _NO_ROUND
        self._merit = -math.inf
        *earlier, last = (span_in(rounds["sim_time"], number) for number in range(last_round + 1))
        for round_number in (span.round for span in earlier if is_regular(self._run, span)):
            score = self._merit_of(validation_row(rounds, round_number))
            if score > self._merit:
                best_lost_round = round_number
                self._merit = score

        if is_regular(self._run, last):
            self.note(state, last, validation_row(rounds, last_round))
        if self.round == _NO_ROUND and best_lost_round != _NO_ROUND:
            log.warning(
                f"Round {best_lost_round} is the best so far, and run.keep_best was off then. No model is kept unless "
                f"a later round does better. To get that one, start again with {option('--overwrite')}."
            )

    def attributes(self) -> dict[str, Any]:
        """Return the checkpoint's attributes for the best model."""
        if self.round == _NO_ROUND:
            return {}
        return {
            "best_round": self.round,
            "best_regular_round": self._regular_round,
            "best_merit": self._merit,
            "best_cross_entropy_column": self._cross_entropy_column or "",
        }

    def arrays(self) -> dict[str, Array]:
        """Return the checkpoint's arrays for the best model."""
        if self.round == _NO_ROUND:
            return {}
        return models_as_arrays(self._models, self._setup.model, _PREFIX)

    def _merit_of(self, row: Mapping[str, float]) -> float:
        return merit(row, self._samples, self._cross_entropy_column)
