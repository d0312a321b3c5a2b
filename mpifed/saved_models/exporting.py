"""Writing a run's model as files that plain torch or peft can load."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from mpifed import hub
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.saved_models.saved_state import saved_state, trained_state
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def save_model(checkpoint: Checkpoint, client: str | None, file: Path) -> None:
    """Write the state dict of the global model or of a client's, and beside it how to prepare its inputs."""
    state = saved_state(checkpoint, client)
    inputs = _describe_inputs(checkpoint)
    inputs_file = file.with_name(f"{file.stem}.inputs.json")
    try:
        with file.open("wb") as stream:
            torch.save(state, stream)
        inputs_file.write_text(json.dumps(inputs))
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}. Choose another --model.") from None

    whose = "the global model" if client is None else f"the model of client {client}"
    log.info(f"Saved {whose} of round {checkpoint.round} as {file}, and its input scaling and labels as {inputs_file}.")
    if lost := checkpoint.decoded("module")["lost"]:
        log.warning(f"It lacks {abridged(lost)}, which is not plain data. Load it with strict=False.")
    if checkpoint.decoded("config")["model"].get("send") == "trainable":
        log.info("It leaves out the frozen base, so load it over that with strict=False.")


def save_adapter(checkpoint: Checkpoint, client: str | None, folder: Path) -> None:
    """Write the adapter of the global model or of a client's, as a folder in peft's format."""
    adapter = checkpoint.decoded("adapter")
    if not adapter:
        raise BadInput(f"The model in {checkpoint.path} has no adapter of peft's. Use --model.")
    if lost := adapter.get("lost"):
        raise BadInput(f"The run changed {abridged(lost, 3)} of the base, which no adapter can hold. Use --model.")
    state = trained_state(checkpoint, client)
    trained = {name: state[key].clone() for name, key in adapter["keys"].items()}
    constants = {name: torch.tensor(values) for name, values in checkpoint.group("adapter").items()}

    safetensors = hub.library("safetensors.torch")
    with blamed_on(f"Cannot write to {folder}", "Choose another --adapter."):
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.save_file(trained | constants, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        (folder / "adapter_config.json").write_text(adapter["config"])
    log.info(f"Saved the adapter of round {checkpoint.round} in {folder}.")


def _describe_inputs(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the model's scaling, labels and encoding, and what identifies the data that it was trained on."""
    fingerprints = checkpoint.decoded("fingerprints")
    return {
        "fingerprints": {name: fingerprints[name] for name in ("the data", "the data's split")},
        "digests": checkpoint.decoded("samples").get("digests"),
        "input_scale": float(checkpoint.attributes["input_scale"]),
        "input_mean": checkpoint.arrays["input_mean"].tolist(),
        "input_deviation": checkpoint.arrays["input_deviation"].tolist(),
        "labels": checkpoint.decoded("labels"),
        **checkpoint.decoded("encoding"),
    }
