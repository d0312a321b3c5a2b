"""`run.keep_best`: the models of the round that did best on the validation samples."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from mpifed.evaluation.merit import merit, validation_row
from mpifed.evaluation.regular_rounds import RoundSpan, is_regular, span_in
from mpifed.experiment.scores import cross_entropy_column
from mpifed.front_end import option
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State, Tensors, models_as_arrays, models_in, server_as_arrays, server_in
from mpifed.storage.checkpoint import BEST, BEST_PERSONAL, Checkpoint

log = logging.getLogger(__name__)

_NO_ROUND = -1


class BestModel:
    """Keeps the weights of the best regularly evaluated round.

    A round that is evaluated only for being the last may be better still. It then becomes `round`, and the checkpoint
    has its model anyway. It replaces no weights, since it does not count once the run is extended.
    """

    def __init__(self, setup: Setup, name: str, personal: ClientStates | None) -> None:
        """`name` is its name in a checkpoint. Given the clients' state, it judges and keeps their personal models."""
        self.subject = "global model" if personal is None else "personal models"
        self.round = _NO_ROUND
        self.starts_late = False
        """Whether `run.keep_best` was turned on for a run that has had rounds already."""
        self._setup = setup
        self._name = name
        self._clients = personal
        self._samples = "validation" if personal is None else "personal_validation"
        self._run = setup.experiment.run
        self._is_kept = setup.experiment.run.keep_best
        self._cross_entropy_column = cross_entropy_column(dict(setup.experiment.model), self._samples)
        self._models = setup.topology.initial_models(setup.initial)
        self._server: Tensors = {}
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
                self._keep(state)
                self._regular_round = self.round
                self._merit = score

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on with the best model of a checkpoint, if it has one."""
        stored = checkpoint.attributes
        name = self._name
        if f"{name}_merit" in stored:
            self._is_kept = True  # or leaving the key out on resuming would lose the model
            # Merits of two kinds cannot be compared, so a run goes on with the kind that it began with.
            self._cross_entropy_column = stored.get(f"{name}_cross_entropy_column") or None
            self._models = models_in(checkpoint, self._setup, f"{name}/")
            self._server = server_in(checkpoint, self._setup.model, f"{name}/")
            self._regular_round = stored[f"{name}_regular_round"]
            self._merit = stored[f"{name}_merit"]
        self.round = self._regular_round
        self.starts_late = bool(self._is_kept and self._regular_round == _NO_ROUND and checkpoint.round > 0)

    def round_in(self, checkpoint: Checkpoint) -> int:
        """Return the best round that a checkpoint names."""
        return int(checkpoint.attributes.get(f"{self._name}_round", _NO_ROUND))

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
                f"Round {best_lost_round} is the best so far for the {self.subject}, and was not kept. Nothing is kept "
                f"unless a later round does better. To get that one, start again with {option('--overwrite')}."
            )

    def attributes(self) -> dict[str, Any]:
        """Return the checkpoint's attributes for the best model."""
        if self.round == _NO_ROUND:
            return {}
        return {
            f"{self._name}_has_clients": self._clients is not None,
            f"{self._name}_round": self.round,
            f"{self._name}_regular_round": self._regular_round,
            f"{self._name}_merit": self._merit,
            f"{self._name}_cross_entropy_column": self._cross_entropy_column or "",
        }

    def arrays(self) -> dict[str, Array]:
        """Return the checkpoint's arrays for the best model."""
        if self.round == _NO_ROUND:
            return {}
        prefix = f"{self._name}/"
        return models_as_arrays(self._models, self._setup.model, prefix) | server_as_arrays(self._server, prefix)

    def _keep(self, state: State) -> None:
        self._models = state.models
        if self._clients is not None:
            # A personal model may be made from all three.
            self._server = state.server
            self._clients.keep_as_best()

    def _merit_of(self, row: Mapping[str, float]) -> float:
        return merit(row, self._samples, self._cross_entropy_column)


def best_models(setup: Setup, clients: ClientStates) -> list[BestModel]:
    """Return a keeper for the global model and one for the personal models, each if the run has such."""
    if not setup.experiment.has_global_model:
        return [BestModel(setup, BEST, clients)]
    keepers = [BestModel(setup, BEST, None)]
    if setup.runner.personalizes or setup.topology.personalizes:
        keepers.append(BestModel(setup, BEST_PERSONAL, clients))
    return keepers
