"""Writing a run's model as files that plain torch or peft can load."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from mpifed import hub
from mpifed.errors import BadInput, abridged, blamed_on, writing_files
from mpifed.saved_models.saved_state import as_scored, saved_state, trained_state
from mpifed.saved_models.stored_algorithm import export_facts
from mpifed.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def save_model(checkpoint: Checkpoint, client: str | None, file: Path, level: float | None = None) -> None:
    """Write the state dict of the global model or of a client's, and beside it how to prepare its inputs."""
    state = saved_state(checkpoint, client, level)
    inputs = _describe_inputs(checkpoint)
    inputs_file = file.with_name(f"{file.stem}.inputs.json")
    with writing_files(file, "Choose another --model."):
        with file.open("wb") as stream:
            torch.save(state, stream)
        inputs_file.write_text(json.dumps(inputs))

    whose = "the global model" if client is None else f"the model of client {client}"
    if level is not None:
        whose = f"the level {level:g} of {whose}"
    log.info(f"Saved {whose} of round {checkpoint.round} as {file}, and its input scaling and labels as {inputs_file}.")
    if lost := checkpoint.decoded("module")["lost"]:
        log.warning(f"It lacks {abridged(lost)}, which is not plain data. Load it with strict=False.")
    if checkpoint.decoded("config")["model"].get("send") == "trainable":
        log.info("It leaves out the frozen base, so load it over that with strict=False.")


def save_adapter(checkpoint: Checkpoint, client: str | None, folder: Path, level: float | None = None) -> None:
    """Write the adapter of the global model or of a client's, as a folder in peft's format."""
    adapter = checkpoint.decoded("adapter")
    if not adapter:
        raise BadInput(f"The model in {checkpoint.path} has no adapter of peft's. Use --model.")
    if lost := adapter.get("lost"):
        raise BadInput(f"The run changed {abridged(lost, 3)} of the base, which no adapter can hold. Use --model.")
    constants = {name: torch.tensor(values) for name, values in checkpoint.group("adapter").items()}
    keys = adapter.get("constants", {}) | adapter["keys"]
    whole = {key: constants[name] for name, key in keys.items() if name in constants}
    state = as_scored(checkpoint, whole | trained_state(checkpoint, client), client, level)
    tensors = constants | {name: state[key].clone() for name, key in keys.items()}
    config = (
        _at_the_rank_of(tensors, adapter["config"]) if export_facts(checkpoint).get("levels") else adapter["config"]
    )

    safetensors = hub.library("safetensors.torch")
    with blamed_on(f"Cannot write to {folder}", "Choose another --adapter."):
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        (folder / "adapter_config.json").write_text(config)
    log.info(f"Saved the adapter of round {checkpoint.round} in {folder}.")


def _at_the_rank_of(tensors: dict[str, torch.Tensor], config: str) -> str:
    """Return peft's settings for an adapter that may have been cut. Its scale, alpha over the rank, stays the same."""
    settings = json.loads(config)
    rank = next(tensor.shape[1] for name, tensor in tensors.items() if ".lora_B" in name or ".lora_embedding_B" in name)
    return json.dumps(settings | {"r": rank, "lora_alpha": settings["lora_alpha"] * rank / settings["r"]})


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
