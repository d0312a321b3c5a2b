"""Comparing a stored run with the one that is about to start: its settings, its inputs and the user's code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import defining_settings, differing_keys
from mpifed.experiment.schema import Experiment
from mpifed.experiment.sections import with_defaults
from mpifed.front_end import option
from mpifed.resuming.fingerprints import CODE, Fingerprints
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.header import Header

_HINTS_FOR_EARLIER_RELEASES = {
    "the data": " If the files are the same, the release that started the run misread them, as CHANGELOG.md explains.",
    "the data's split": ' If it held out overlapping samples at random, partition.hold_out = "random" continues it.',
}


def cannot_resume(message: str) -> BadInput:
    """Return the error for a folder that cannot be resumed, with the two cures that always work."""
    return BadInput(f"{message} Choose another {option('--out')}, or start again with {option('--overwrite')}.")


def refuse_other_settings(folder: Path, stored: Mapping[str, Any], experiment: Experiment) -> None:
    """Raise BadInput if the stored settings differ from the experiment's in a key that decides the result."""
    there = defining_settings(with_defaults(stored))
    here = defining_settings(json.loads(experiment.as_json()))
    # The fingerprint of the split tells whether another way to hold out made a difference.
    keys = [key for key in differing_keys([there, here]) if key != "partition.hold_out"]
    if keys:
        differences = [f"{key} is {there.get(key)!r:.40} there and {here.get(key)!r:.40} here" for key in keys]
        raise cannot_resume(f"{folder} holds a different experiment: {abridged(differences)}.")


def refuse_changed_inputs(folder: Path, checkpoint: Checkpoint, fingerprints: Fingerprints) -> None:
    """Raise BadInput if the data, the model or a file of settings is not as it was at the checkpoint."""
    changed = [name for name in _changed_inputs(checkpoint, fingerprints) if name != CODE]
    if not changed:
        return
    is_of_an_earlier_release = "hold_out" not in json.loads(checkpoint.attributes["config"])["partition"]
    hint = _HINTS_FOR_EARLIER_RELEASES.get(changed[0], "") if is_of_an_earlier_release else ""
    raise cannot_resume(f"Since the checkpoint in {folder}, {changed[0]} has changed. Restore it.{hint}")


def find_changed_code(header: Header, checkpoint: Checkpoint, fingerprints: Fingerprints) -> list[str]:
    """Return the user's files, functions and variables that are not as they were in the last launch."""
    stored = header.launches[-1].get("code")
    if stored is not None:
        return [name for name in stored | fingerprints.code if stored.get(name) != fingerprints.code.get(name)]

    # Release 1.0.0 recorded the code byte for byte, and only in the checkpoint.
    changed = _changed(json.loads(checkpoint.attributes["sources"]), fingerprints.sources)
    if not changed and CODE in _changed_inputs(checkpoint, fingerprints):
        return list(fingerprints.code)  # one digest stands for them all
    return changed


def _changed_inputs(checkpoint: Checkpoint, fingerprints: Fingerprints) -> list[str]:
    return _changed(json.loads(checkpoint.attributes["fingerprints"]), fingerprints.inputs)


def _changed(stored: Mapping[str, str | None], current: Mapping[str, str | None]) -> list[str]:
    return [name for name, digest in current.items() if name in stored and stored[name] != digest]
