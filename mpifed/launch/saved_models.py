"""A run's model as files for torch and for peft."""

import json
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mpifed.algorithms.block import OWN_BUFFERS, PERSONAL_LAYERS
from mpifed.errors import BadInput, abridged, blamed_on, suggestion
from mpifed.files import hub
from mpifed.models.state_dicts import state_dict_of
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import read_columns

log = logging.getLogger(__name__)
_HOLDERS = dict(
    zip(
        ("parameters", "floats", "integers"), zip(("personal", *OWN_BUFFERS), PERSONAL_LAYERS, strict=True), strict=True
    )
)
"""The client state that holds each whole vector under Ditto and local training, or else its personal end."""


def save_model(checkpoint: Checkpoint, client: str | None, file: Path) -> None:
    state, arrays, attributes = saved_state(checkpoint, client), checkpoint.arrays, checkpoint.attributes
    inputs = {
        "input_scale": float(attributes["input_scale"]),
        "input_mean": arrays["input_mean"].tolist(),
        "input_deviation": arrays["input_deviation"].tolist(),
        "labels": json.loads(attributes["labels"]),
        **json.loads(attributes["encoding"]),
    }
    beside = file.with_name(f"{file.stem}.inputs.json")
    try:
        with file.open("wb") as stream:
            torch.save(state, stream)
        beside.write_text(json.dumps(inputs))
    except OSError as error:
        raise BadInput(f"Cannot write {file}: {error.strerror}. Choose another --model.") from None
    whose = "the global model" if client is None else f"the model of client {client}"
    log.info(f"Saved {whose} of round {checkpoint.round} as {file}, and its input scaling and labels as {beside}.")
    if lost := json.loads(attributes["module"])["lost"]:
        log.warning(f"It lacks {abridged(lost)}, which is not plain data. Load it with strict=False.")
    if json.loads(attributes["config"])["model"].get("send") == "trainable":
        log.info("It holds no frozen parameters, so load it with strict=False.")


def save_adapter(checkpoint: Checkpoint, client: str | None, folder: Path) -> None:
    if not (adapter := json.loads(checkpoint.attributes["adapter"])):
        raise BadInput(f"The model in {checkpoint.path} has no adapter of peft's. Use --model.")
    state, constants = saved_state(checkpoint, client), checkpoint.group("adapter")
    tensors = {name: state[key].clone() for name, key in adapter["keys"].items()}
    tensors |= {name: torch.tensor(values) for name, values in constants.items()}
    save_file = hub.library("safetensors.torch").save_file
    with blamed_on(f"Cannot write to {folder}", "Choose another --adapter."):
        folder.mkdir(parents=True, exist_ok=True)
        save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        (folder / "adapter_config.json").write_text(adapter["config"])
    log.info(f"Saved the adapter of round {checkpoint.round} in {folder}.")


def saved_state(checkpoint: Checkpoint, client: str | None = None) -> dict[str, Any]:
    state, config = state_dict_of(checkpoint), json.loads(checkpoint.attributes["config"])
    kind, places = config["algorithm"]["kind"], json.loads(checkpoint.attributes["places"])
    has_personal_layers = bool(config["model"].get("personal")) or kind == "fedrep"
    if client is None:
        if kind == "local":
            raise BadInput("A run of local never trains the global model. Name a client with --personal.")
        if has_personal_layers:
            log.warning("Its personal layers are untrained. --personal CLIENT gives a client's own.")
        return state
    if not (kind in ("ditto", "local") or (has_personal_layers and kind not in ("pfedme", "perfedavg"))):
        raise BadInput(f"Under {kind}, no personal model is kept. Export the global model, and adapt it.")
    if not places:
        raise BadInput(f"{checkpoint.path} is of mpifed 1.0, which cannot export clients. Run it for one more round.")
    wanted = np.array([_client_number(checkpoint.path.with_name(TRACE), client)])
    checkpoint.check_parts_of(wanted)
    kept = {rows.name: rows.values[0] for rows in checkpoint.client_state(wanted)}
    if not kept:
        log.warning(f"Client {client} has not trained yet, so it has the global model.")
    for key, (vector, from_end) in places.items():
        values = kept.get(_HOLDERS[vector][kind not in ("ditto", "local")], ())
        if 0 < from_end <= len(values):
            own = values[-from_end:][: math.prod(state[key].shape)]
            state[key] = torch.tensor(own).view_as(state[key]).to(state[key].dtype)
    return state


def _client_number(trace: Path, client: str) -> int:
    names = [name.decode() for name in read_columns(trace, {"clients": ["name"]})[1]["clients"]["name"].tolist()]
    if client in names:
        return names.index(client)
    if not (client.isdecimal() and int(client) < len(names)):
        raise BadInput(f"The run has no client {client!r}. {suggestion(client, names)}")
    return int(client)
