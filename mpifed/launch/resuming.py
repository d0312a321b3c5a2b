"""Whether what a folder holds is this very experiment, and where it left off."""

import hashlib
import json
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput, abridged
from mpifed.experiment.keys import defining_settings, differing_keys, flatten, is_reference
from mpifed.experiment.schema import Experiment
from mpifed.rounds.problem import Problem
from mpifed.storage.checkpoint import Checkpoint, latest_checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header, verified_header

log = logging.getLogger(__name__)
_CURE = "Choose another --out, or start again with --overwrite."
_CODE = "code"


@dataclass(frozen=True)
class Earlier:
    header: Header
    checkpoint: Checkpoint

    def is_over(self, rounds: int) -> bool:
        if self.header.status == "diverged":
            return rounds > self.header.last_round == self.checkpoint.round
        whole = self.checkpoint.round == self.header.last_round == rounds
        return self.header.status == "finished" and whole


def fingerprints(problem: Problem) -> dict[str, str]:
    """Digests of all that a run depends on besides its settings, named as a message would name them."""
    experiment, federation = problem.experiment, problem.federation
    shapes = [(key, list(value.shape)) for key, value in problem.model.state_dict(problem.initial).items()]
    found = {
        "the data's split": federation.split_digest(),
        "the model's layout": _digest(json.dumps([shapes, problem.model.size]).encode()),
    }
    if experiment.data.kind not in ("synthetic", "quadratic"):  # whose last bits may depend on the CPU
        found = {"the data": federation.corpus.digest} | found
    settings = flatten(experiment.model_dump())
    for key in ("model.init", "clock.devices", "clock.availability"):
        if settings[key]:
            found[key] = _digest(Path(settings[key]).read_bytes())
    sources = [value.rpartition(":")[0] for key, value in settings.items() if is_reference(key)]
    files = [
        source if source.endswith(".py") else getattr(sys.modules.get(source), "__file__", None) for source in sources
    ]
    code = [Path(file).read_bytes() for file in files if file and Path(file).is_file()]
    if experiment.model.kind == "python":  # a factory passed from Python may differ within one file, or have none
        code += [type(layer).__name__.encode() for layer in problem.model.module.modules()]
    found[_CODE] = _digest(b"".join(code))
    return found


def find_earlier(folder: Path, experiment: Experiment, prints: Mapping[str, str]) -> Earlier | None:
    header = verified_header(folder / TRACE) if (folder / TRACE).exists() else None
    if header:
        _check_settings(folder, header.config, experiment)
    checkpoint = latest_checkpoint(folder)
    if checkpoint is None:
        if header and header.last_round:
            raise BadInput(f"{folder} holds a trace but no checkpoint, so it cannot resume. {_CURE}")
        return None
    _check_settings(folder, json.loads(checkpoint.attributes["config"]), experiment)
    if header is None or header.last_round < checkpoint.round:
        raise BadInput(
            f"{folder} lacks the trace up to its checkpoint of round {checkpoint.round}. Restore {TRACE}. {_CURE}"
        )
    if experiment.rounds < checkpoint.round:
        raise BadInput(
            f"{folder} has reached round {checkpoint.round}, past rounds = {experiment.rounds}. Raise it. {_CURE}"
        )
    changed = differing_keys([json.loads(checkpoint.attributes["fingerprints"]), prints])
    if changed and changed[0] != _CODE:
        raise BadInput(f"Since the checkpoint in {folder}, {changed[0]} has changed. Restore it. {_CURE}")
    if changed:
        log.warning(f"Your code has changed since the checkpoint in {folder}. If its results differ, use --overwrite.")
    return Earlier(header, checkpoint)


def _check_settings(folder: Path, stored: Mapping[str, Any], experiment: Experiment) -> None:
    # Through the schema, so that keys added by a later release get their defaults.
    there, here = (defining_settings(json.loads(one.as_json())) for one in (Experiment(**stored), experiment))
    if keys := differing_keys([there, here]):
        differences = (f"{key} is {there.get(key)!r:.40} there and {here.get(key)!r:.40} here" for key in keys)
        raise BadInput(f"{folder} holds a different experiment: {abridged(differences)}. {_CURE}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
