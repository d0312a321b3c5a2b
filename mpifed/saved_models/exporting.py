"""A run's model as files for torch and for peft."""

import json
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mpifed import hub
from mpifed.algorithms.block import OWN_BUFFERS, PERSONAL_LAYERS
from mpifed.errors import BadInput, abridged, blamed_on, suggestion
from mpifed.experiment.traits import Trait
from mpifed.models.state.state_dicts import state_dict_of
from mpifed.saved_models.stored_algorithm import algorithm_has, personal_model_facts
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import read_columns

log = logging.getLogger(__name__)


def save_model(checkpoint: Checkpoint, client: str | None, file: Path) -> None:
    state, arrays, attributes = saved_state(checkpoint, client), checkpoint.arrays, checkpoint.attributes
    fingerprints = json.loads(attributes["fingerprints"])
    inputs = {
        "fingerprints": {name: fingerprints[name] for name in ("the data", "the data's split")},
        "digests": json.loads(attributes["samples"]).get("digests"),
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
        log.info("It leaves out the frozen base, so load it over that with strict=False.")


def save_adapter(checkpoint: Checkpoint, client: str | None, folder: Path) -> None:
    if not (adapter := json.loads(checkpoint.attributes["adapter"])):
        raise BadInput(f"The model in {checkpoint.path} has no adapter of peft's. Use --model.")
    if lost := adapter.get("lost"):
        raise BadInput(f"The run changed {abridged(lost, 3)} of the base, which no adapter can hold. Use --model.")
    state, constants = _trained_state(checkpoint, client), checkpoint.group("adapter")
    tensors = {name: state[key].clone() for name, key in adapter["keys"].items()}
    tensors |= {name: torch.tensor(values) for name, values in constants.items()}
    save_file = hub.library("safetensors.torch").save_file
    with blamed_on(f"Cannot write to {folder}", "Choose another --adapter."):
        folder.mkdir(parents=True, exist_ok=True)
        save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        (folder / "adapter_config.json").write_text(adapter["config"])
    log.info(f"Saved the adapter of round {checkpoint.round} in {folder}.")


def saved_state(checkpoint: Checkpoint, client: str | None = None) -> dict[str, Any]:
    """The state dict, with those frozen parameters that the user could not build again."""
    state = _trained_state(checkpoint, client)
    if lacking := [key for key in _facts(checkpoint).get("drawn", ()) if key not in state]:
        from mpifed.saved_models.rebuilding import frozen_part

        state.update(frozen_part(checkpoint, lacking))
    return state


def _facts(checkpoint: Checkpoint) -> dict[str, Any]:
    return dict(json.loads(checkpoint.attributes.get("exports", "{}")))


def _refuse_unsaved(checkpoint: Checkpoint) -> None:
    if unsaved := _facts(checkpoint).get("unsaved"):
        raise BadInput(
            f"The model's outputs depend on its buffer {abridged(unsaved, 3)}, which training changes and its state "
            "dict leaves out. Register it without persistent=False, and run the experiment again."
        )
    if drawn := _facts(checkpoint).get("drawn_unsaved"):
        raise BadInput(
            f"The model's outputs depend on its {abridged(drawn, 3)}, which it draws at random and its state dict "
            "leaves out. Keep that in a persistent buffer, with register_buffer, and run the experiment again."
        )


def _trained_state(checkpoint: Checkpoint, client: str | None) -> dict[str, Any]:
    _refuse_unsaved(checkpoint)
    state = state_dict_of(checkpoint)
    config = json.loads(checkpoint.attributes["config"])
    has_personal_layers = bool(config["model"].get("personal")) or algorithm_has(checkpoint, Trait.PERSONAL_LAYERS)
    if client is None:
        if algorithm_has(checkpoint, Trait.TRAINS_ALONE):
            raise BadInput("This run's algorithm never trains the global model. Name a client with --personal.")
        if has_personal_layers:
            log.warning("Its personal layers are untrained. --personal CLIENT gives a client's own.")
        return state

    facts = personal_model_facts(checkpoint)
    if not (facts["personalizes"] or has_personal_layers):
        raise BadInput("This run has no personal models. Export the global model, and adapt it.")
    number = _client_number(checkpoint.path.with_name(TRACE), client)
    checkpoint.check_parts_of(np.array([number]))
    whole_model = facts["personal_state"]
    if facts["adapts"] and not whole_model:
        from mpifed.saved_models.rebuilding import personal_model

        state.update(personal_model(checkpoint, number))
    else:
        _put_in_own_tensors(state, checkpoint, number, whole_model)
    return state


def _put_in_own_tensors(state: dict[str, Any], checkpoint: Checkpoint, client: int, whole_model: str | None) -> None:
    """`whole_model` names the client state that holds all of a client's parameters."""
    places = json.loads(checkpoint.attributes["places"])
    if not places:
        raise BadInput(
            f"{checkpoint.path} is of format version 1, which does not say where a client's own values lie. "
            "Run it for one more round."
        )
    kept = {rows.name: rows.values[0] for rows in checkpoint.client_state(np.array([client]))}
    if not kept:
        log.warning(f"Client {client} has not trained yet, so it has the global model.")
    # A vector is either whole or only its personal end, so places count from the end.
    holders = zip(("parameters", "floats", "integers"), (whole_model, *OWN_BUFFERS), PERSONAL_LAYERS, strict=True)
    vectors = {vector: kept.get(whole or "", kept.get(end, ())) for vector, whole, end in holders}
    for key, (vector, from_end) in places.items():
        if 0 < from_end <= len(vectors[vector]):
            own = vectors[vector][-from_end:][: math.prod(state[key].shape)]
            state[key] = torch.tensor(own).view_as(state[key]).to(state[key].dtype)


def _client_number(trace: Path, client: str) -> int:
    names = [name.decode() for name in read_columns(trace, {"clients": ["name"]})[1]["clients"]["name"].tolist()]
    if client in names:
        return names.index(client)
    if not (client.isdecimal() and int(client) < len(names)):
        raise BadInput(f"The run has no client {client!r}. {suggestion(client, names)}")
    return int(client)
