"""What a state dict holds beside tensors: each layer's version, and any extra state. Checkpoints keep those as JSON."""

import contextlib
import json
from collections import OrderedDict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from mpifed.storage.checkpoint import Checkpoint

_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "dict": dict}


def completed(state: Mapping[str, Any], module: nn.Module) -> dict[str, Any]:
    """Return `state` with the module's own versions, and with the module's own entries where it has none."""
    whole = module.state_dict()
    whole.update(state)
    return whole


def reloadable_state_dict(module: nn.Module) -> dict[str, Any]:
    """Return the state dict with a copy of its extra state, which may otherwise be the module's very attributes."""
    state = module.state_dict()
    state.update({key: deepcopy(value) for key, value in state.items() if key.endswith("_extra_state")})
    return state


def describe_extras(module: nn.Module) -> str:
    """Return the layers' versions and the extra state as JSON. Extra state that is not plain data is listed as lost."""
    state = module.state_dict()
    extra_state = {key: value for key, value in state.items() if not isinstance(value, Tensor)}
    encoded = {}
    for key, value in extra_state.items():
        with contextlib.suppress(TypeError):
            encoded[key] = _encode(value)
    lost = sorted(extra_state.keys() - encoded.keys())
    versions = {layer: entry.get("version") for layer, entry in getattr(state, "_metadata", {}).items()}
    return json.dumps({"versions": versions, "extra_state": encoded, "lost": lost})


def state_dict_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the global model as `load_state_dict` takes it, with the frozen weights that depend on the run's seed."""
    extras = json.loads(checkpoint.attributes["module"])
    adapter = json.loads(checkpoint.attributes["adapter"]) or {}

    state: OrderedDict[str, Any] = OrderedDict()
    for key, values in checkpoint.group("model").items():
        state[key] = torch.tensor(values)
    for key, encoded in extras["extra_state"].items():
        state[key] = _decode(encoded)
    for key, values in checkpoint.group("drawn").items():
        state[key] = torch.tensor(values)
    for name, key in adapter.get("constants", {}).items():
        state[key] = torch.tensor(checkpoint.arrays[f"adapter/{name}"])

    if extras["versions"]:
        metadata = OrderedDict((layer, {"version": number}) for layer, number in extras["versions"].items())
        state._metadata = metadata  # type: ignore[attr-defined]
    return state


def _encode(value: Any) -> Any:
    """Return plain data in JSON's types, with each tensor and container tagged. Raise TypeError for anything else."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor):
        return ["tensor", value.flatten().tolist(), str(value.dtype).removeprefix("torch."), value.shape]
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            items: Any = value.items() if isinstance(value, dict) else value
            return [tag, [_encode(item) for item in items]]
    raise TypeError(type(value))


def _decode(encoded: Any) -> Any:
    match encoded:
        case ["tensor", values, dtype, shape]:
            return torch.tensor(values, dtype=getattr(torch, dtype)).view(shape)
        case [tag, items]:
            return _CONTAINERS[tag](map(_decode, items))
    return encoded
