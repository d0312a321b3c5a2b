"""Finding the run that a folder holds, and going on as that run did."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mpifed.data.federation import Federation
from mpifed.engine.choice import choose_engine
from mpifed.errors import BadInput, abridged
from mpifed.experiment.schema import Experiment
from mpifed.front_end import option
from mpifed.parallel.world import World
from mpifed.quiet import silenced
from mpifed.resuming.compatibility import cannot_resume, find_changed_code, refuse_changed_inputs, refuse_other_settings
from mpifed.resuming.fingerprints import Fingerprints
from mpifed.rounds.setup import Setup
from mpifed.storage import unpublished
from mpifed.storage.checkpoint import Checkpoint, describe_damage, latest_checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header, verified_header


@dataclass(frozen=True)
class PreviousRun:
    """What earlier launches of the same experiment have left in the folder."""

    header: Header
    checkpoint: Checkpoint
    changed_code: list[str]
    """The user's files, functions and variables that are not as they were in the last launch."""

    def is_over(self, experiment: Experiment) -> bool:
        """Return whether another launch would add nothing, since the run has finished or would diverge again."""
        header = self.header
        if self.checkpoint.round != header.last_round:
            return False
        if header.status == "diverged":
            return experiment.rounds > header.last_round and not self.changed_code
        if header.status != "finished":
            return False
        would_finish_early_again = bool(header.reason) and header.config["stop"] == experiment.stop.model_dump()
        return header.last_round == experiment.rounds or would_finish_early_again


def find_previous_run(
    folder: Path,
    experiment: Experiment,
    fingerprints: Fingerprints,
    world: World,
    *,
    overwrite: bool,
    accept_changes: bool,
) -> PreviousRun | None:
    """Return the run to resume, or None to start from the beginning. All ranks call it together.

    Raises:
        BadInput: If the folder holds another experiment, or a run that cannot go on.
    """
    if overwrite and not world.on_root(lambda: written_before_requeue(folder)):
        return None

    damaged: dict[Path, str] = {}
    while True:
        previous = world.on_root(lambda: _read_previous_run(folder, experiment, fingerprints, damaged))
        if previous is None:
            return None
        damage = _damage_in_parts(previous.checkpoint, world)
        if not damage:
            break
        damaged[previous.checkpoint.path] = damage  # so the next attempt takes the checkpoint before it

    if previous.changed_code and not accept_changes:
        raise _refusal_of_changed_code(folder, previous, experiment)
    return previous


def _read_previous_run(
    folder: Path, experiment: Experiment, fingerprints: Fingerprints, damaged: dict[Path, str]
) -> PreviousRun | None:
    header = None
    if (folder / TRACE).exists():
        header = verified_header(folder / TRACE)
        refuse_other_settings(folder, header.config, experiment)

    checkpoint = latest_checkpoint(folder, damaged)
    if checkpoint is None:
        if header and header.last_round:
            raise cannot_resume(f"{folder} holds a trace but no checkpoint, so it cannot resume.")
        return None

    refuse_other_settings(folder, json.loads(checkpoint.attributes["config"]), experiment)
    reached = checkpoint.round
    if header is None or unpublished.last_saved_round(folder, header.last_round) < reached:
        raise cannot_resume(f"{folder} lacks the trace up to its checkpoint of round {reached}. Restore {TRACE}.")
    if experiment.rounds < reached:
        raise cannot_resume(f"{folder} has reached round {reached}, past rounds = {experiment.rounds}. Raise it.")
    refuse_changed_inputs(folder, checkpoint, fingerprints)

    changed_code = find_changed_code(header, checkpoint, fingerprints)
    if changed_code and reached == 0 and header.last_round == 0:
        return None  # the earlier code finished no round, so nothing is lost
    return PreviousRun(header, checkpoint, changed_code)


def _damage_in_parts(checkpoint: Checkpoint, world: World) -> str:
    """Return what is wrong with the files that hold the clients' state, if anything. The ranks share the reading."""
    if "parts" not in checkpoint.attributes:
        return ""
    parts = checkpoint.files_of(checkpoint.holders[:, 0])
    if not parts:
        return ""
    with world.together():
        own_suspects = [part for part in parts[world.rank :: world.size] if describe_damage([part])]
    # Rank 0 has the last word, since another rank's node may just lack the folder.
    suspects = [part for of_a_rank in world.gather(own_suspects) for part in of_a_rank]
    return world.on_root(lambda: describe_damage(suspects))


def _refusal_of_changed_code(folder: Path, previous: PreviousRun, experiment: Experiment) -> BadInput:
    if previous.is_over(experiment):
        progress = "finished"
        alternative = "keep the earlier code's results"
    else:
        progress = f"reached round {previous.checkpoint.round}"
        alternative = "go on with the new code"
    return cannot_resume(
        f"Your code has changed since the run in {folder} {progress}, in {abridged(previous.changed_code, 5)}. "
        f"Restore it, or {alternative} with {option('--accept-changes')}."
    )


def written_before_requeue(folder: Path) -> bool:
    """Return whether this very SLURM job wrote the folder's run.

    A requeued job repeats its command, and with `--overwrite` would remove its own progress for ever.
    """
    is_requeued = int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
    if not is_requeued or not (folder / TRACE).exists():
        return False
    try:
        last_launch = verified_header(folder / TRACE).launches[-1]
    except BadInput:
        return False
    return bool(last_launch["slurm_job_id"] == os.environ.get("SLURM_JOB_ID"))


def checkpoint_with_other_encoding(folder: Path, federation: Federation) -> Checkpoint | None:
    """Return the checkpoint if it has another vocabulary or scaling for the same samples, as one of 1.0.0 may."""
    try:
        with silenced():
            checkpoint = latest_checkpoint(folder, {})
    except BadInput:  # find_previous_run will report it
        return None
    if checkpoint is None:
        return None

    stored = json.loads(checkpoint.attributes["fingerprints"])
    has_same_data = stored["the data"] in (None, federation.corpus.digest)
    if not has_same_data or stored["the data's split"] != federation.split_digest():
        return None

    vocabulary = json.loads(checkpoint.attributes["encoding"]).get("vocabulary")
    has_same_words = vocabulary == federation.corpus.encoding.get("vocabulary")
    has_same_scaling = np.array_equal(checkpoint.arrays["input_mean"], federation.standardization[0])
    return None if has_same_words and has_same_scaling else checkpoint


def with_previous_engine(setup: Setup, header: Header) -> Setup:
    """Keep `auto` on the engine that the run had, if that can still take it, since engines round differently."""
    name = header.launches[-1]["engine"]
    if setup.experiment.run.engine != "auto" or name == setup.engine.name:
        return setup
    try:
        choice = choose_engine(name, setup.model, setup.federation.input_shape)
    except BadInput:
        return setup
    return replace(setup, engine=replace(choice, reason="the run has used it so far"))
