"""State dicts hold more than tensors: each layer's version, and any extra state. Checkpoints keep those as JSON."""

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
    """With the module's own versions, and its own entries where `state` has none."""
    whole = module.state_dict()
    whole.update(state)
    return whole


def own_state_dict(module: nn.Module) -> dict[str, Any]:
    """With a copy of the extra state, which may be the module's very attributes."""
    state = module.state_dict()
    state.update({key: deepcopy(value) for key, value in state.items() if key.endswith("_extra_state")})
    return state


def describe_extras(module: nn.Module) -> str:
    """Extra state that is not plain data is listed as lost."""
    state = module.state_dict()
    others = {key: value for key, value in state.items() if not isinstance(value, Tensor)}
    kept = {}
    for key, value in others.items():
        with contextlib.suppress(TypeError):
            kept[key] = _encoded(value)
    versions = {name: entry.get("version") for name, entry in getattr(state, "_metadata", {}).items()}
    return json.dumps({"versions": versions, "extra_state": kept, "lost": sorted(others.keys() - kept.keys())})


def state_dict_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """The global model, as `load_state_dict` takes it, with the frozen weights that depend on the run's seed."""
    extras = json.loads(checkpoint.attributes["module"])
    state: Any = OrderedDict((key, torch.tensor(values)) for key, values in checkpoint.group("model").items())
    state.update({key: _decoded(value) for key, value in extras["extra_state"].items()})
    state.update({key: torch.tensor(values) for key, values in checkpoint.group("drawn").items()})
    adapter = json.loads(checkpoint.attributes["adapter"]) or {}
    for name, key in adapter.get("constants", {}).items():
        state[key] = torch.tensor(checkpoint.arrays[f"adapter/{name}"])
    if extras["versions"]:
        state._metadata = OrderedDict((name, {"version": number}) for name, number in extras["versions"].items())
    return state  # type: ignore[no-any-return]


def _encoded(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor):
        return ["tensor", value.flatten().tolist(), str(value.dtype).removeprefix("torch."), value.shape]
    for name, container in _CONTAINERS.items():
        if isinstance(value, container):
            items: Any = value.items() if isinstance(value, dict) else value
            return [name, [_encoded(item) for item in items]]
    raise TypeError(type(value))


def _decoded(value: Any) -> Any:
    match value:
        case ["tensor", values, dtype, shape]:
            return torch.tensor(values, dtype=getattr(torch, dtype)).view(shape)
        case [name, items]:
            return _CONTAINERS[name](map(_decoded, items))
    return value
