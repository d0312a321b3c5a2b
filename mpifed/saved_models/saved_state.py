"""The state dict of a run's global model or of a client's personal one.

Most come from the checkpoint alone. Only the others set the run up again, which is slow and runs the user's code.
"""

import logging
from typing import Any

import numpy as np
import torch

from mpifed.algorithms.block import OWN_BUFFERS, PERSONAL_LAYERS
from mpifed.errors import BadInput, abridged, suggestion
from mpifed.experiment.traits import Trait
from mpifed.front_end import option
from mpifed.models.state.state_dicts import state_dict_of
from mpifed.ragged import Array
from mpifed.saved_models.stored_algorithm import algorithm_has, export_facts, personal_model_facts
from mpifed.storage.checkpoint import Checkpoint
from mpifed.storage.folder import TRACE
from mpifed.storage.reading import read_columns

log = logging.getLogger(__name__)

StateDict = dict[str, Any]
_VECTORS = ("parameters", "floats", "integers")
"""A model's flat vectors: its parameters, and its two kinds of buffers."""


def saved_state(checkpoint: Checkpoint, client: str | None = None, level: float | None = None) -> StateDict:
    """Return `trained_state`, with the frozen weights that were drawn at random and so cannot be built again."""
    state = trained_state(checkpoint, client)
    lacking = [key for key in export_facts(checkpoint).get("drawn", ()) if key not in state]
    if lacking:
        from mpifed.saved_models.rebuilding import frozen_part

        state.update(frozen_part(checkpoint, lacking))
    return as_scored(checkpoint, state, client, level)


def as_scored(checkpoint: Checkpoint, whole: StateDict, client: str | None, level: float | None) -> StateDict:
    """Return a state dict cut to a level of `[capacity]`, or to what the client holds. With neither it stays whole."""
    has_levels = bool(export_facts(checkpoint).get("levels"))
    if level is not None and not has_levels:
        raise BadInput(f"This run gives every client the whole model. Remove {option('--capacity')}.")
    if level is not None and client is not None:
        raise BadInput("A client's own model has that client's level. Remove --capacity or --personal.")
    if not has_levels or (level is None and client is None):
        return whole

    from mpifed.saved_models.narrow_models import cut_to_client, cut_to_level

    if level is not None:
        return cut_to_level(checkpoint, whole, level)
    return cut_to_client(checkpoint, whole, _client_number(checkpoint, str(client)))


def trained_state(checkpoint: Checkpoint, client: str | None) -> StateDict:
    """Return the state dict of the client with that name or number or, with None, of the global model."""
    _refuse_unsaved_tensors(checkpoint)
    state = state_dict_of(checkpoint)
    if checkpoint.lacks_statistics:
        from mpifed.saved_models.narrow_models import static_statistics

        state.update(static_statistics(checkpoint))
    if client is not None:
        state.update(_personal_tensors(checkpoint, client, state))
    elif checkpoint.has_several_models:
        raise BadInput("This run has a model for each cluster, and no global one. Name a client with --personal.")
    elif algorithm_has(checkpoint, Trait.TRAINS_ALONE):
        raise BadInput("This run's algorithm never trains the global model. Name a client with --personal.")
    elif _has_personal_layers(checkpoint):
        log.warning("Its personal layers are untrained. --personal CLIENT gives a client's own.")
    elif algorithm_has(checkpoint, Trait.NO_GLOBAL_MODEL):
        raise BadInput("This run's algorithm leaves no whole global model. Name a client with --personal.")
    return state


def _refuse_unsaved_tensors(checkpoint: Checkpoint) -> None:
    """Refuse a model whose state dict would load, and yet give other outputs than the run's."""
    facts = export_facts(checkpoint)
    if unsaved := facts.get("unsaved"):
        raise BadInput(
            f"The model's outputs depend on its buffer {abridged(unsaved, 3)}, which training changes and its state "
            "dict leaves out. Register it without persistent=False, and run the experiment again."
        )
    if drawn := facts.get("drawn_unsaved"):
        raise BadInput(
            f"The model's outputs depend on its {abridged(drawn, 3)}, which it draws at random and its state dict "
            "leaves out. Keep that in a persistent buffer, with register_buffer, and run the experiment again."
        )


def _has_personal_layers(checkpoint: Checkpoint) -> bool:
    named_layers = checkpoint.decoded("config")["model"].get("personal")
    return bool(named_layers) or algorithm_has(checkpoint, Trait.PERSONAL_LAYERS)


def _personal_tensors(checkpoint: Checkpoint, client: str, global_state: StateDict) -> StateDict:
    """Return the entries that a client's model has in place of the global model's."""
    facts = personal_model_facts(checkpoint)
    if not (facts["personalizes"] or _has_personal_layers(checkpoint)):
        raise BadInput("This run has no personal models. Export the global model, and adapt it.")
    number = _client_number(checkpoint, client)
    checkpoint.check_parts_of(np.array([number]))
    if facts["adapts"] and not facts["personal_state"]:
        from mpifed.saved_models.rebuilding import personal_model

        return personal_model(checkpoint, number)

    places = checkpoint.decoded("places")
    if not places:
        raise BadInput(
            f"{checkpoint.path} is of format version 1, which does not say where a client's own values lie. "
            "Run it for one more round."
        )
    vectors = _kept_vectors(checkpoint, number, facts["personal_state"])
    tensors = {}
    # A kept vector is either whole or only its personal end, so a tensor's place counts from the end.
    for key, (vector, from_end) in places.items():
        if 0 < from_end <= len(vectors.get(vector, ())):
            like = global_state[key]
            values = vectors[vector][-from_end:][: like.numel()]
            tensors[key] = torch.tensor(values).view_as(like).to(like.dtype)
    return tensors


def _kept_vectors(checkpoint: Checkpoint, client: int, whole_model: str | None) -> dict[str, Array]:
    """Return what a client keeps of each of the model's vectors. The state `whole_model` holds all its parameters."""
    kept = {rows.name: rows.values[0] for rows in checkpoint.client_state(np.array([client]))}
    if not kept:
        log.warning(f"Client {client} has not trained yet, so it has the global model.")
    vectors = {}
    for vector, whole, personal_end in zip(_VECTORS, (whole_model, *OWN_BUFFERS), PERSONAL_LAYERS, strict=True):
        if whole is not None and whole in kept:
            vectors[vector] = kept[whole]
        elif personal_end in kept:
            vectors[vector] = kept[personal_end]
    return vectors


def _client_number(checkpoint: Checkpoint, client: str) -> int:
    """Return the number of a client that is given by its name in the data, or else by its number."""
    _, tables = read_columns(checkpoint.path.with_name(TRACE), {"clients": ["name"]})
    names = [name.decode() for name in tables["clients"]["name"].tolist()]
    if client in names:
        return names.index(client)
    if client.isdecimal() and int(client) < len(names):
        return int(client)
    raise BadInput(f"The run has no client {client!r}. {suggestion(client, names)}")
