"""Whether what a folder holds is this very experiment, and where it left off."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mpifed.engine.choice import choose_engine
from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import defining_settings, differing_keys
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.launch.fingerprints import CODE, Fingerprints
from mpifed.parallel.world import World
from mpifed.rounds.problem import Problem
from mpifed.storage import unpublished
from mpifed.storage.checkpoint import Checkpoint, damage_among, latest_checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header, verified_header

log = logging.getLogger(__name__)
_CURE = "Choose another --out, or start again with --overwrite."


@dataclass(frozen=True)
class Earlier:
    header: Header
    checkpoint: Checkpoint

    def is_over(self, experiment: Experiment) -> bool:
        header, is_whole = self.header, self.checkpoint.round == self.header.last_round
        if header.status == "diverged":
            return is_whole and experiment.rounds > header.last_round
        would_stop_again = bool(header.reason) and header.config["stop"] == experiment.stop.model_dump()
        return header.status == "finished" and is_whole and (header.last_round == experiment.rounds or would_stop_again)


def find_earlier(
    folder: Path, experiment: Experiment, fingerprints: Fingerprints, overwrite: bool, world: World
) -> Earlier | None:
    """On all ranks together, since they share the work of checking a checkpoint's parts."""
    if overwrite and not world.on_root(lambda: written_before_requeue(folder)):
        return None
    damaged: dict[Path, str] = {}
    while earlier := world.on_root(lambda: _found(folder, experiment, fingerprints, damaged)):
        checkpoint = earlier.checkpoint
        if not (parts := checkpoint.files_of(checkpoint.holders[:, 0]) if "parts" in checkpoint.attributes else []):
            break
        with world.together():
            suspects = [part for part in parts[world.rank :: world.size] if damage_among([part])]
        # Rank 0 has the last word, since another's node may just lack the folder.
        suspects = [part for some in world.gather(suspects) for part in some]
        if not (damage := world.on_root(partial(damage_among, suspects))):
            break
        damaged[checkpoint.path] = damage
    return earlier


def _found(
    folder: Path, experiment: Experiment, fingerprints: Fingerprints, damaged: dict[Path, str]
) -> Earlier | None:
    header = verified_header(folder / TRACE) if (folder / TRACE).exists() else None
    if header:
        _check_settings(folder, header.config, experiment)
    checkpoint = latest_checkpoint(folder, damaged)
    if checkpoint is None:
        if header and header.last_round:
            raise BadInput(f"{folder} holds a trace but no checkpoint, so it cannot resume. {_CURE}")
        return None
    _check_settings(folder, json.loads(checkpoint.attributes["config"]), experiment)
    if header is None or unpublished.reach(folder, header.last_round) < checkpoint.round:
        raise BadInput(
            f"{folder} lacks the trace up to its checkpoint of round {checkpoint.round}. Restore {TRACE}. {_CURE}"
        )
    if experiment.rounds < checkpoint.round:
        raise BadInput(
            f"{folder} has reached round {checkpoint.round}, past rounds = {experiment.rounds}. Raise it. {_CURE}"
        )
    _check_fingerprints(folder, checkpoint, fingerprints)
    return Earlier(header, checkpoint)


def written_before_requeue(out: Path) -> bool:
    """A requeued job repeats its command, and would otherwise overwrite its own progress for ever."""
    if not int(os.environ.get("SLURM_RESTART_COUNT", 0)) or not (out / TRACE).exists():
        return False
    try:
        return bool(verified_header(out / TRACE).launches[-1]["slurm_job_id"] == os.environ.get("SLURM_JOB_ID"))
    except BadInput:
        return False


def with_earlier_engine(problem: Problem, header: Header) -> Problem:
    """Engines round differently, so `auto` stays with the one that the run had, if that can still take it."""
    name = header.launches[-1]["engine"]
    if problem.experiment.run.engine != "auto" or name == problem.engine.name:
        return problem
    try:
        choice = choose_engine(name, problem.model, problem.federation.input_shape)
    except BadInput:
        return problem
    return replace(problem, engine=replace(choice, reason="the run has used it so far"))


def _check_settings(folder: Path, stored: Mapping[str, Any], experiment: Experiment) -> None:
    there, here = (defining_settings(config) for config in (with_defaults(stored), json.loads(experiment.as_json())))
    if keys := differing_keys([there, here]):
        differences = (f"{key} is {there.get(key)!r:.40} there and {here.get(key)!r:.40} here" for key in keys)
        raise BadInput(f"{folder} holds a different experiment: {abridged(differences)}. {_CURE}")


def _check_fingerprints(folder: Path, checkpoint: Checkpoint, fingerprints: Fingerprints) -> None:
    changed = _changed(json.loads(checkpoint.attributes["fingerprints"]), fingerprints.inputs)
    if inputs := [name for name in changed if name != CODE]:
        misread = " If the files are the same, mpifed 1.0 misread them." * (
            checkpoint.version == 1 and inputs[0].startswith("the data")
        )
        raise BadInput(f"Since the checkpoint in {folder}, {inputs[0]} has changed. Restore it.{misread} {_CURE}")
    sources = _changed(json.loads(checkpoint.attributes["sources"]), fingerprints.sources)
    if changed or sources:
        where = f", in {abridged(sources, 5)}" if sources else ""
        log.warning(
            f"Your code has changed since the checkpoint in {folder}{where}. If its results differ, use --overwrite."
        )


def _changed(stored: Mapping[str, str | None], now: Mapping[str, str | None]) -> list[str]:
    return [name for name, digest in now.items() if stored.get(name, digest) != digest]
