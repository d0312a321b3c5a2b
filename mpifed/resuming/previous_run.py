"""Whether what a folder holds is this very experiment, and where it left off."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.federation import Federation
from mpifed.engine.choice import choose_engine
from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import defining_settings, differing_keys
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.front_end import option
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.resuming.fingerprints import CODE, Fingerprints
from mpifed.rounds.setup import Setup
from mpifed.storage import unpublished
from mpifed.storage.checkpoint import Checkpoint, describe_damage, latest_checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header, verified_header

_HINTS_FOR_EARLIER_RELEASES = {
    "the data": " If the files are the same, the release that started the run misread them, as CHANGELOG.md explains.",
    "the data's split": ' If it held out overlapping samples at random, partition.hold_out = "random" continues it.',
}


@dataclass(frozen=True)
class PreviousRun:
    header: Header
    checkpoint: Checkpoint
    changed_code: list[str]
    """The user's files, functions and variables that are not as they were in the last launch."""

    def is_over(self, experiment: Experiment) -> bool:
        header, is_whole = self.header, self.checkpoint.round == self.header.last_round
        if header.status == "diverged":
            return is_whole and experiment.rounds > header.last_round and not self.changed_code
        would_stop_again = bool(header.reason) and header.config["stop"] == experiment.stop.model_dump()
        return header.status == "finished" and is_whole and (header.last_round == experiment.rounds or would_stop_again)


def find_previous_run(
    folder: Path,
    experiment: Experiment,
    fingerprints: Fingerprints,
    world: World,
    *,
    overwrite: bool,
    accept_changes: bool,
) -> PreviousRun | None:
    """On all ranks together, since they share the work of checking a checkpoint's parts."""
    if overwrite and not world.on_root(lambda: written_before_requeue(folder)):
        return None
    damaged: dict[Path, str] = {}
    while earlier := world.on_root(lambda: _found(folder, experiment, fingerprints, damaged)):
        checkpoint = earlier.checkpoint
        if not (parts := checkpoint.files_of(checkpoint.holders[:, 0]) if "parts" in checkpoint.attributes else []):
            break
        with world.together():
            suspects = [part for part in parts[world.rank :: world.size] if describe_damage([part])]
        # Rank 0 has the last word, since another's node may just lack the folder.
        suspects = [part for some in world.gather(suspects) for part in some]
        if not (damage := world.on_root(partial(describe_damage, suspects))):
            break
        damaged[checkpoint.path] = damage
    if earlier and earlier.changed_code and not accept_changes:
        raise _refusal_of_new_code(folder, earlier, experiment)
    return earlier


def _refusal_of_new_code(folder: Path, earlier: PreviousRun, experiment: Experiment) -> BadInput:
    if earlier.is_over(experiment):
        state, choice = "finished", "keep the earlier code's results"
    else:
        state, choice = f"reached round {earlier.checkpoint.round}", "go on with the new code"
    return BadInput(
        f"Your code has changed since the run in {folder} {state}, in {abridged(earlier.changed_code, 5)}. "
        f"Restore it, or {choice} with {option('--accept-changes')}. {_cure()}"
    )


def _found(
    folder: Path, experiment: Experiment, fingerprints: Fingerprints, damaged: dict[Path, str]
) -> PreviousRun | None:
    header = verified_header(folder / TRACE) if (folder / TRACE).exists() else None
    if header:
        _check_settings(folder, header.config, experiment)
    checkpoint = latest_checkpoint(folder, damaged)
    if checkpoint is None:
        if header and header.last_round:
            raise BadInput(f"{folder} holds a trace but no checkpoint, so it cannot resume. {_cure()}")
        return None
    _check_settings(folder, json.loads(checkpoint.attributes["config"]), experiment)
    if header is None or unpublished.last_saved_round(folder, header.last_round) < checkpoint.round:
        raise BadInput(
            f"{folder} lacks the trace up to its checkpoint of round {checkpoint.round}. Restore {TRACE}. {_cure()}"
        )
    if experiment.rounds < checkpoint.round:
        raise BadInput(
            f"{folder} has reached round {checkpoint.round}, past rounds = {experiment.rounds}. Raise it. {_cure()}"
        )
    _check_inputs(folder, checkpoint, fingerprints)
    changed_code = _changed_code(header, checkpoint, fingerprints)
    if changed_code and not checkpoint.round and not header.last_round:
        return None  # the earlier code finished no round, so nothing is lost
    return PreviousRun(header, checkpoint, changed_code)


def written_before_requeue(out: Path) -> bool:
    """A requeued job repeats its command, and would otherwise overwrite its own progress for ever."""
    if not int(os.environ.get("SLURM_RESTART_COUNT", 0)) or not (out / TRACE).exists():
        return False
    try:
        return bool(verified_header(out / TRACE).launches[-1]["slurm_job_id"] == os.environ.get("SLURM_JOB_ID"))
    except BadInput:
        return False


def encoded_otherwise(folder: Path, federation: Federation) -> Checkpoint | None:
    """The checkpoint, if it has another vocabulary or scaling for the same samples, as one of version 1.0.0 may."""
    try:
        with silenced():
            checkpoint = latest_checkpoint(folder, {})
    except BadInput:  # find_previous_run will report it
        return None
    if checkpoint is None:
        return None
    stored = json.loads(checkpoint.attributes["fingerprints"])
    if (
        stored["the data"] not in (None, federation.corpus.digest)
        or stored["the data's split"] != federation.split_digest()
    ):
        return None
    vocabulary = json.loads(checkpoint.attributes["encoding"]).get("vocabulary")
    has_same_words = vocabulary == federation.corpus.encoding.get("vocabulary")
    has_same_scaling = np.array_equal(checkpoint.arrays["input_mean"], federation.standardization[0])
    return None if has_same_words and has_same_scaling else checkpoint


def with_previous_engine(setup: Setup, header: Header) -> Setup:
    """Engines round differently, so `auto` stays with the one that the run had, if that can still take it."""
    name = header.launches[-1]["engine"]
    if setup.experiment.run.engine != "auto" or name == setup.engine.name:
        return setup
    try:
        choice = choose_engine(name, setup.model, setup.federation.input_shape)
    except BadInput:
        return setup
    return replace(setup, engine=replace(choice, reason="the run has used it so far"))


def _check_settings(folder: Path, stored: Mapping[str, Any], experiment: Experiment) -> None:
    there, here = (defining_settings(config) for config in (with_defaults(stored), json.loads(experiment.as_json())))
    # The fingerprint of the split tells whether another way to hold out made a difference.
    if keys := [key for key in differing_keys([there, here]) if key != "partition.hold_out"]:
        differences = (f"{key} is {there.get(key)!r:.40} there and {here.get(key)!r:.40} here" for key in keys)
        raise BadInput(f"{folder} holds a different experiment: {abridged(differences)}. {_cure()}")


def _check_inputs(folder: Path, checkpoint: Checkpoint, fingerprints: Fingerprints) -> None:
    changed = _changed(json.loads(checkpoint.attributes["fingerprints"]), fingerprints.inputs)
    if inputs := [name for name in changed if name != CODE]:
        is_of_an_earlier_release = "hold_out" not in json.loads(checkpoint.attributes["config"])["partition"]
        hint = _HINTS_FOR_EARLIER_RELEASES.get(inputs[0], "") if is_of_an_earlier_release else ""
        raise BadInput(f"Since the checkpoint in {folder}, {inputs[0]} has changed. Restore it.{hint} {_cure()}")


def _changed_code(header: Header, checkpoint: Checkpoint, fingerprints: Fingerprints) -> list[str]:
    if (stored := header.launches[-1].get("code")) is not None:
        return [name for name in stored | fingerprints.code if stored.get(name) != fingerprints.code.get(name)]
    changed = _changed(json.loads(checkpoint.attributes["sources"]), fingerprints.sources)
    if not changed and CODE in _changed(json.loads(checkpoint.attributes["fingerprints"]), fingerprints.inputs):
        return list(fingerprints.code)  # one digest stands for them all
    return changed


def _changed(stored: Mapping[str, str | None], now: Mapping[str, str | None]) -> list[str]:
    return [name for name, digest in now.items() if stored.get(name, digest) != digest]


def _cure() -> str:
    return f"Choose another {option('--out')}, or start again with {option('--overwrite')}."
