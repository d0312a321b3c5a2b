"""Scoring a saved model: on its run's own samples, or on others with the run's scaling and labels."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mpifed.errors import BadInput, Diverged, abridged, blamed_on
from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.global_model import GlobalModelScorer
from mpifed.evaluation.scorer import Scores
from mpifed.experiment.loading import parse_overrides
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.front_end import option
from mpifed.parallel.devices import choose_device, visible_accelerators
from mpifed.parallel.world import World
from mpifed.resuming.fingerprints import code_digests
from mpifed.resuming.previous_run import with_previous_engine
from mpifed.rounds.assembly import assemble, set_up
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.reproducibility import reproducibly
from mpifed.rounds.setup import Setup
from mpifed.rounds.state import State, weights_in
from mpifed.rounds.worker import Worker
from mpifed.saved_models.other_data import encode_like_the_run, federation_to_score, is_the_runs_data
from mpifed.saved_models.stored_algorithm import algorithm_has
from mpifed.saved_models.stored_run import (
    MODEL,
    SPLIT,
    header_beside,
    refuse_changed_inputs,
    stored_config,
    stored_experiment,
)
from mpifed.schedule.factory import Devices
from mpifed.storage.checkpoint import Checkpoint, checkpoint_in

log = logging.getLogger(__name__)

_SECTIONS_THAT_MAY_CHANGE = ("data", "model", "run")


def score_saved_model(
    place: Path, overrides: Sequence[str], best: bool, accepts_changes: bool = False
) -> dict[str, float]:
    """Return the round of a run's last or `best` model, and its scores under their names in /rounds."""
    checkpoint = checkpoint_in(place, best)
    given = parse_overrides(overrides)
    for key in given:
        if key.partition(".")[0] not in _SECTIONS_THAT_MAY_CHANGE:
            raise BadInput(f"{key} has no bearing on a saved model's scores. Give keys of data, model or run.")

    experiment = stored_experiment(checkpoint, given)
    with reproducibly(experiment, World()):
        if not accepts_changes:
            _refuse_changed_code(experiment, checkpoint)
        try:
            if is_the_runs_data(experiment, checkpoint):
                scores = _score_on_own_samples(experiment, checkpoint)
            else:
                scores = _score_on_other_samples(experiment, checkpoint)
        except Diverged:
            raise BadInput("The model's outputs on these samples are not finite. Check their scale.") from None

    measured = {name: float(value) for name, value in scores.row.items() if not math.isnan(value)}
    if not measured:
        raise BadInput("The run held no samples out. Name other data, as with data.path=FILE.")
    return {"round": checkpoint.round, **measured}


def _refuse_changed_code(experiment: Experiment, checkpoint: Checkpoint) -> None:
    """The saved weights would be those of another function. Code that is new, such as a metric, is welcome."""
    header = header_beside(checkpoint)
    if header is None:
        return
    stored = header.launches[-1].get("code", {})
    edited = [name for name, digest in code_digests(experiment).items() if name in stored and stored[name] != digest]
    if edited:
        raise BadInput(
            f"Your code has changed since the run, in {abridged(edited, 5)}. "
            f"Restore it, or pass {option('--accept-changes')}."
        )


def _score_on_own_samples(experiment: Experiment, checkpoint: Checkpoint) -> Scores:
    """Evaluate as the run did after the checkpoint's round."""
    setup = set_up(experiment, World(), checkpoint=checkpoint)
    refuse_changed_inputs(setup, checkpoint, (SPLIT, *MODEL))
    worker = _worker_with_the_runs_engine(setup, checkpoint)
    state = State.from_checkpoint(checkpoint, setup)
    # Beside an earlier global model, the clients' and the server's state are those of the last round.
    if checkpoint.state_prefix is None and (
        setup.runner.client_state or setup.runner.downloaded or setup.topology.client_state
    ):
        return GlobalModelScorer(worker).score(state)

    clients = ClientStates(World(), len(setup.federation.names), True)
    if setup.runner.personalizes or setup.topology.personalizes or setup.model.personal:
        checkpoint.check_parts_of(checkpoint.holders[:, 0])
        holders = checkpoint.clients_with_state()
        clients.restore(holders, checkpoint.client_state(holders))
    return Evaluator(worker, clients).evaluate(state)


def _score_on_other_samples(experiment: Experiment, checkpoint: Checkpoint) -> Scores:
    """Evaluate the global model on the samples of other data that the run has not trained on."""
    if experiment.data.model_dump() == stored_config(checkpoint)["data"]:
        log.warning("The data has changed since the run, so it is scored as other data.")
    corpus = encode_like_the_run(experiment, checkpoint)
    lacks_global_model = not experiment.has_global_model or algorithm_has(checkpoint, Trait.NO_GLOBAL_MODEL)
    if lacks_global_model or experiment.data.task:
        raise BadInput(
            "This run's models belong to its own clients, and cannot score other data. Remove the data keys."
        )
    if checkpoint.lacks_statistics:
        raise BadInput("The run stopped in a round that measured no statistics for model.static_norm. Resume it first.")
    federation = federation_to_score(corpus, checkpoint)

    # The run's algorithm, cohort and clock were meant for its own clients, and have no part in scoring.
    run = experiment.run.model_copy(update={"keep_best": False})
    plain = Experiment(seed=experiment.seed, data=experiment.data, model=experiment.model, run=run)
    device = choose_device(experiment.run.device, 0, *visible_accelerators())
    setup = assemble(plain, federation, Devices.read(plain, 1), device, World())
    with blamed_on(f"The saved model does not fit samples of shape {corpus.x.shape[1:]}", "Give data like the run's."):
        weights = weights_in(checkpoint, setup.model)
    refuse_changed_inputs(setup, checkpoint, MODEL)

    initial = State.initial(setup)
    state = replace(initial, models=(weights,), clock=replace(initial.clock, round=checkpoint.round))
    return GlobalModelScorer(_worker_with_the_runs_engine(setup, checkpoint)).score(state)


def _worker_with_the_runs_engine(setup: Setup, checkpoint: Checkpoint) -> Worker:
    """Engines round differently, so only the run's own gives its scores to the bit."""
    if header := header_beside(checkpoint):
        setup = with_previous_engine(setup, header)
    return Worker(setup, World())
