"""Scoring a saved model: on its run's own samples, or on others with the run's scaling and labels."""

import json
import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.columns import fitted_like
from mpifed.data.corpus import Corpus, Learned
from mpifed.data.federation import Federation
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput, MissingColumns, blamed_on
from mpifed.evaluation.evaluator import Evaluator
from mpifed.evaluation.global_model import GlobalModel
from mpifed.evaluation.measure import Scores
from mpifed.experiment.data import Tabular
from mpifed.experiment.loading import Draft, parse_overrides
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.launch.fingerprints import take_fingerprints
from mpifed.launch.quiet import silenced
from mpifed.launch.reproducibility import reproducibly
from mpifed.launch.resuming import with_earlier_engine
from mpifed.parallel.devices import choose_device, visible_accelerators
from mpifed.parallel.world import World
from mpifed.ragged import Groups
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.problem import Problem
from mpifed.rounds.setting_up import assemble, set_up
from mpifed.rounds.shared_data import shared_corpus
from mpifed.rounds.state import State, weights_in
from mpifed.rounds.worker import Worker
from mpifed.schedule.factory import Devices
from mpifed.storage.checkpoint import Checkpoint, checkpoint_in
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import read_columns

log = logging.getLogger(__name__)


def score_saved_model(place: Path, overrides: Sequence[str], best: bool) -> dict[str, float]:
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
        corpus = _as_the_run_saw_it(experiment, checkpoint)
        digest = json.loads(checkpoint.attributes["fingerprints"])["the data"]
        if corpus.digest == digest or (digest is None and experiment.data.model_dump() == stored["data"]):
            scores = _on_its_own_samples(experiment, checkpoint, is_latest=checkpoint.round == latest.round)
        else:
            if not any(key.startswith("data") for key in given):
                log.warning("The data has changed since the run, so it is scored as other data.")
            scores = _on_other_samples(experiment, corpus, checkpoint)
    found = {name: float(value) for name, value in scores.row.items() if not math.isnan(value)}
    if not found:
        raise BadInput("The run held no samples out. Name other data, as with data.path=FILE.")
    return {"round": checkpoint.round, **found}


def _as_the_run_saw_it(experiment: Experiment, checkpoint: Checkpoint) -> Corpus:
    """With the run's columns, labels and vocabulary."""
    samples, encoding, labels = (json.loads(checkpoint.attributes[name]) for name in ("samples", "encoding", "labels"))
    settings, task = dict(experiment), samples.get("task") or ("classification" if labels else None)
    if experiment.data.is_generated and not labels:
        return shared_corpus(experiment, World(), nullcontext, {})[1]
    settings["model"] = experiment.model.model_copy(update={"task": task or experiment.model.task})
    if "inputs" in encoding and hasattr(experiment.data, "features"):
        settings["data"] = experiment.data.model_copy(update={"features": encoding["inputs"], "exclude": []})
    by_position = samples.get("outputs") if task in ("tokens", "segmentation") else None
    learned = Learned(labels or getattr(experiment.data, "classes", None) or by_position, encoding.get("vocabulary"))
    return fitted_like(_converted(settings, learned), encoding)


def _converted(settings: dict[str, Any], learned: Learned) -> Corpus:
    """Another table need not have the run's columns of clients and of splits."""
    data = settings["data"]
    if isinstance(data, Tabular) and not Path(data.path).is_dir():
        data = data.model_copy(update={"client_per_file": False})
    try:
        return shared_corpus(Experiment(**settings | {"data": data}), World(), nullcontext, {}, learned)[1]
    except MissingColumns as lack:
        if not (unneeded := [key for key in ("client", "split") if getattr(data, key, None) in lack.names]):
            raise
        return _converted(settings | {"data": data.model_copy(update=dict.fromkeys(unneeded))}, learned)


def _on_its_own_samples(experiment: Experiment, checkpoint: Checkpoint, is_latest: bool) -> Scores:
    with silenced():  # what there is to say of the data has just been said
        problem = set_up(experiment, World())
    worker, holders = _worker(problem, checkpoint, "the data's split"), checkpoint.holders[:, 0]
    state, clients = (
        State.from_checkpoint(checkpoint, problem),
        ClientStates(World(), len(problem.federation.names), True),
    )
    # The clients' and the server's state are those of the last round alone.
    if not is_latest and (problem.runner.client_state or problem.runner.summed):
        GlobalModel(worker).fill(scores := Scores(), state)
        return scores
    if problem.runner.personalizes or problem.model.personal:
        checkpoint.check_parts_of(holders)
        clients.restore(holders, checkpoint.client_state(holders))
    return Evaluator(worker, clients).evaluate(state)


def _on_other_samples(experiment: Experiment, corpus: Corpus, checkpoint: Checkpoint) -> Scores:
    if experiment.has_only_personal_models or experiment.data.task:
        raise BadInput(
            "This run's models belong to its own clients, and cannot score other data. Remove the data keys."
        )
    for name, shape in json.loads(checkpoint.attributes["samples"]).get("shapes", {}).items():
        if corpus.shapes.get(name) != shape:
            here = _worded(corpus.shapes[name]) if name in corpus.shapes else "none"
            raise BadInput(
                f"The run's {name} have shape {_worded(shape)}, and this data's {here}. Give data like the run's."
            )
    train, validation, test = (np.flatnonzero(corpus.part == part) for part in (TRAIN, VALIDATION, TEST))
    if len(train):
        log.info("Only the test and validation samples are scored." if len(test) else "All samples are scored.")
    if not len(rows := np.concatenate([train, validation, test])):
        raise BadInput("No sample of this data has a label. Give labelled ones.")
    nobody, scale = Groups(rows[:0], np.zeros(1, np.int64)), float(checkpoint.attributes["input_scale"])
    federation = Federation(
        corpus=replace(corpus, scale=scale),
        names=np.array([b"0"]),
        train=Groups(rows, np.array([len(rows)])),
        validation=nobody,
        test=nobody,
        unseen=nobody,
        common_validation=validation,
        common_test=test if len(test) else train,
        shares=np.ones(1),
        normalize=json.loads(checkpoint.attributes["config"])["data"]["normalize"],
        standardization=(checkpoint.arrays["input_mean"], checkpoint.arrays["input_deviation"]),
    )
    plain = Experiment(seed=experiment.seed, data=experiment.data, model=experiment.model, run=experiment.run)
    plain = plain.model_copy(update={"run": plain.run.model_copy(update={"keep_best": False})})
    device = choose_device(experiment.run.device, 0, *visible_accelerators())
    problem = assemble(plain, federation, Devices.read(plain, 1), device, World())
    with blamed_on(f"The saved model does not fit samples of shape {corpus.x.shape[1:]}", "Give data like the run's."):
        weights = weights_in(checkpoint, problem.model)
    GlobalModel(_worker(problem, checkpoint)).fill(scores := Scores(), replace(State.initial(problem), weights=weights))
    return scores


def _worker(problem: Problem, checkpoint: Checkpoint, *fingerprints: str) -> Worker:
    stored, now = json.loads(checkpoint.attributes["fingerprints"]), take_fingerprints(problem).inputs
    for name in (*fingerprints, "the model's layout", "the model's frozen part"):
        if stored.get(name, now[name]) != now[name]:
            raise BadInput(f"Since {checkpoint.path} was written, {name} has changed. Restore it.")
    if (trace := checkpoint.path.with_name(TRACE)).exists():
        problem = with_earlier_engine(problem, read_columns(trace, {})[0])
    return Worker(problem, World())


def _worded(shape: list[Any]) -> str:
    return str(tuple(shape)).replace("None", "any")
