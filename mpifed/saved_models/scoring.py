"""Scoring a saved model: on its run's own samples, or on others with the run's scaling and labels."""

import json
import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation
from mpifed.data.recipe import Learned
from mpifed.data.tables.fitting import fit_columns_like
from mpifed.errors import BadInput, Diverged, MissingColumns, abridged, blamed_on
from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.global_model import GlobalModelScorer
from mpifed.evaluation.scorer import Scores
from mpifed.experiment.loading import Draft, parse_overrides
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.experiment.traits import Trait
from mpifed.formats.sheet import column_key
from mpifed.front_end import option
from mpifed.parallel.devices import choose_device, visible_accelerators
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.ragged import Groups
from mpifed.resuming.fingerprints import code_digests, take_fingerprints
from mpifed.resuming.previous_run import with_previous_engine
from mpifed.rounds.assembly import assemble, set_up
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.reproducibility import reproducibly
from mpifed.rounds.setup import Setup
from mpifed.rounds.shared_data import shared_corpus
from mpifed.rounds.state import State, weights_in
from mpifed.rounds.worker import Worker
from mpifed.saved_models.stored_algorithm import algorithm_has
from mpifed.saved_models.unused_samples import unused_samples
from mpifed.schedule.factory import Devices
from mpifed.storage.checkpoint import Checkpoint, checkpoint_in
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import read_columns

log = logging.getLogger(__name__)


def score_saved_model(
    place: Path, overrides: Sequence[str], best: bool, accepts_changes: bool = False
) -> dict[str, float]:
    """Under the names of the columns of /rounds, with the model's round first."""
    latest = checkpoint_in(place)
    checkpoint, given = latest.best() if best else latest, parse_overrides(overrides)
    stored, draft = with_defaults(json.loads(checkpoint.attributes["config"])), Draft()
    if strays := [key for key in given if key.partition(".")[0] not in ("data", "model", "run")]:
        raise BadInput(f"{strays[0]} has no bearing on a saved model's scores. Give keys of data, model or run.")
    anywhere = {"run": {"device": "auto", "cuda_aware": False}}
    for layer in (stored, anywhere, given):
        draft.apply(layer, Path.cwd())
    with reproducibly(experiment := draft.finish(), World()):
        if not accepts_changes:
            _check_code(experiment, checkpoint)
        try:
            scores = _scores(experiment, stored, checkpoint, is_latest=checkpoint.round == latest.round)
        except Diverged:
            raise BadInput("The model's outputs on these samples are not finite. Check their scale.") from None
    found = {name: float(value) for name, value in scores.row.items() if not math.isnan(value)}
    if not found:
        raise BadInput("The run held no samples out. Name other data, as with data.path=FILE.")
    return {"round": checkpoint.round, **found}


def _check_code(experiment: Experiment, checkpoint: Checkpoint) -> None:
    """The saved weights would be those of another function. Code that is new, such as a metric, is welcome."""
    if not (trace := checkpoint.path.with_name(TRACE)).exists():
        return
    stored, now = read_columns(trace, {})[0].launches[-1].get("code", {}), code_digests(experiment)
    if edited := [name for name in now if stored.get(name, now[name]) != now[name]]:
        raise BadInput(
            f"Your code has changed since the run, in {abridged(edited, 5)}. "
            f"Restore it, or pass {option('--accept-changes')}."
        )


def _scores(experiment: Experiment, stored: dict[str, Any], checkpoint: Checkpoint, is_latest: bool) -> Scores:
    if _is_its_own_data(experiment, stored, checkpoint):
        return _on_its_own_samples(experiment, checkpoint, is_latest)
    if experiment.data.model_dump() == stored["data"]:
        log.warning("The data has changed since the run, so it is scored as other data.")
    return _on_other_samples(experiment, _as_the_run_saw_it(experiment, checkpoint), checkpoint)


def _is_its_own_data(experiment: Experiment, stored: dict[str, Any], checkpoint: Checkpoint) -> bool:
    """Wherever it lies now."""
    if (digest := json.loads(checkpoint.attributes["fingerprints"])["the data"]) is None:
        return bool(experiment.data.model_dump() == stored["data"])
    run = experiment.run.model_copy(update={"dtype": stored["run"]["dtype"]})
    as_it_ran = experiment.model_copy(update={"run": run})
    with suppress(BadInput), silenced():  # other data need not be fit to train on
        corpus = shared_corpus(as_it_ran, World(), nullcontext, {})[1]
        # Under `model.init`, the checkpoint has the names of that model's data.
        return corpus.digest == digest and bool(experiment.model.init or _has_its_names(corpus, checkpoint))
    return False


def _has_its_names(corpus: Corpus, checkpoint: Checkpoint) -> bool:
    """The digest is of numbers, which other columns, classes or words may share."""
    encoding, labels = (json.loads(checkpoint.attributes[name]) for name in ("encoding", "labels"))
    inputs = corpus.encoding.get("inputs", [])
    return (
        labels == corpus.classes
        and list(map(column_key, encoding.get("inputs", inputs))) == list(map(column_key, inputs))
        and set(encoding.get("vocabulary", ())) <= set(corpus.encoding.get("vocabulary", ()))
    )


def _as_the_run_saw_it(experiment: Experiment, checkpoint: Checkpoint) -> Corpus:
    """With the run's columns, labels and vocabulary."""
    samples, encoding, labels = (json.loads(checkpoint.attributes[name]) for name in ("samples", "encoding", "labels"))
    settings, task = dict(experiment), samples.get("task") or ("classification" if labels else None)
    if experiment.data.is_generated and not labels:
        return shared_corpus(experiment, World(), nullcontext, {})[1]
    settings["model"] = experiment.model.model_copy(update={"task": task or experiment.model.task})
    if "inputs" in encoding:
        settings["data"] = experiment.data.with_inputs(encoding["inputs"])
    by_position = samples.get("outputs") if task in ("tokens", "segmentation") else None
    learned = Learned(labels or experiment.data.given_classes or by_position, encoding.get("vocabulary"))
    return fit_columns_like(_converted(settings, learned), encoding)


def _converted(settings: dict[str, Any], learned: Learned) -> Corpus:
    """Another table need not have the run's columns of clients and of splits."""
    data = settings["data"].for_scoring()
    try:
        return shared_corpus(Experiment(**settings | {"data": data}), World(), nullcontext, {}, learned)[1]
    except MissingColumns as lack:
        reduced = data.without_columns(lack.names)
        if reduced == data:
            raise
        return _converted(settings | {"data": reduced}, learned)


def _on_its_own_samples(experiment: Experiment, checkpoint: Checkpoint, is_latest: bool) -> Scores:
    setup = set_up(experiment, World(), own=checkpoint)
    worker, holders = _worker(setup, checkpoint, "the data's split"), checkpoint.holders[:, 0]
    state, clients = (
        State.from_checkpoint(checkpoint, setup),
        ClientStates(World(), len(setup.federation.names), True),
    )
    # The clients' and the server's state are those of the last round alone.
    if not is_latest and (setup.runner.client_state or setup.runner.summed):
        return GlobalModelScorer(worker).score(state)
    if setup.runner.personalizes or setup.model.personal:
        checkpoint.check_parts_of(holders)
        clients.restore(holders, checkpoint.client_state(holders))
    return Evaluator(worker, clients).evaluate(state)


def _on_other_samples(experiment: Experiment, corpus: Corpus, checkpoint: Checkpoint) -> Scores:
    if (
        experiment.has(Trait.NO_GLOBAL_MODEL)
        or algorithm_has(checkpoint, Trait.NO_GLOBAL_MODEL)
        or experiment.data.task
    ):
        raise BadInput(
            "This run's models belong to its own clients, and cannot score other data. Remove the data keys."
        )
    for name, shape in json.loads(checkpoint.attributes["samples"]).get("shapes", {}).items():
        if corpus.shapes.get(name) != shape:
            here = _worded(corpus.shapes[name]) if name in corpus.shapes else "none"
            raise BadInput(
                f"The run's {name} have shape {_worded(shape)}, and this data's {here}. Give data like the run's."
            )
    validation, test = unused_samples(corpus, checkpoint)
    rows = np.r_[test, validation]
    nobody, scale = Groups(rows[:0], np.zeros(1, np.int64)), float(checkpoint.attributes["input_scale"])
    federation = Federation(
        corpus=replace(corpus, scale=scale),
        names=np.array([b"0"]),
        train=Groups(rows, np.array([len(rows)])),
        validation=nobody,
        test=nobody,
        unseen=nobody,
        common_validation=validation,
        common_test=test,
        shares=np.ones(1),
        normalize=json.loads(checkpoint.attributes["config"])["data"]["normalize"],
        standardization=(checkpoint.arrays["input_mean"], checkpoint.arrays["input_deviation"]),
    )
    plain = Experiment(seed=experiment.seed, data=experiment.data, model=experiment.model, run=experiment.run)
    plain = plain.model_copy(update={"run": plain.run.model_copy(update={"keep_best": False})})
    device = choose_device(experiment.run.device, 0, *visible_accelerators())
    setup = assemble(plain, federation, Devices.read(plain, 1), device, World())
    with blamed_on(f"The saved model does not fit samples of shape {corpus.x.shape[1:]}", "Give data like the run's."):
        weights = weights_in(checkpoint, setup.model)
    state = State.initial(setup)
    state = replace(state, models=(weights,), clock=replace(state.clock, round=checkpoint.round))
    return GlobalModelScorer(_worker(setup, checkpoint)).score(state)


def _worker(setup: Setup, checkpoint: Checkpoint, *fingerprints: str) -> Worker:
    stored, now = json.loads(checkpoint.attributes["fingerprints"]), take_fingerprints(setup).inputs
    for name in (*fingerprints, "the model's layout", "the model's frozen part"):
        if stored.get(name, now[name]) != now[name]:
            raise BadInput(f"Since {checkpoint.path} was written, {name} has changed. Restore it.")
    if (trace := checkpoint.path.with_name(TRACE)).exists():
        setup = with_previous_engine(setup, read_columns(trace, {})[0])
    return Worker(setup, World())


def _worded(shape: list[Any]) -> str:
    return str(tuple(shape)).replace("None", "any")
