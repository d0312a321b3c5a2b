"""What an adapter for peft must hold, so that it gives the run's model on top of the pretrained base."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from mpifed.models.layout import Role
from mpifed.models.model import Model
from mpifed.ragged import Array

_BASE_PREFIX = "base_model.model."
"""What peft puts before the name of each layer of the base."""


def describe_adapter(model: Model) -> tuple[dict[str, Any] | None, dict[str, Array]]:
    """Return what a checkpoint keeps for `export --adapter`: a description, and the tensors that it would else lack.

    The description has peft's settings, the state dict's key for each of the adapter's tensors, and the keys that have
    changed although no adapter can hold them. It is None for a model without adapters.
    """
    peft = sys.modules.get("peft")
    if peft is None or not isinstance(model.module, peft.PeftModel):
        return None, {}
    module: Any = model.module
    state = module.state_dict()
    tensors = peft.get_peft_model_state_dict(module, save_embedding_layers=False)
    config = module.active_peft_config.to_dict() | {"inference_mode": True}

    # peft saves its own layers. Any other that differs from the base goes along whole, as BatchNorm does.
    lost_keys = []
    whole_layers = set()
    for key in _changed_outside_adapter(model, state, tensors):
        path = key.rpartition(".")[0]
        layer = module.get_submodule(path)
        if _can_be_saved_whole(path, layer):
            whole_layers.add(path.removeprefix(_BASE_PREFIX))
            tensors |= layer.state_dict(prefix=f"{path}.")
        else:
            lost_keys.append(key)
    if whole_layers:
        config["modules_to_save"] = [*(config["modules_to_save"] or ()), *sorted(whole_layers)]

    shared_keys = _keys_by_name(tensors, state, model.layout.keys(Role.SHARED))
    description = {
        "config": json.dumps(config, default=sorted),
        "keys": shared_keys,
        "constants": _keys_by_name(tensors, state, model.layout.keys(Role.CONSTANT)),
        "lost": lost_keys,
    }
    constants = {f"adapter/{name}": tensor.cpu().numpy() for name, tensor in tensors.items() if name not in shared_keys}
    return description, constants


def _changed_outside_adapter(model: Model, state: Mapping[str, Any], adapter: Mapping[str, Tensor]) -> list[str]:
    """Return the keys of the tensors that may differ from the pretrained base, and that the adapter does not hold."""
    changed = {slot.name for slot in model.layout.parameters} | model.changing | model.set_by_init
    # A layer that peft has copied keeps its original, which is never called.
    in_use = [key for key in sorted(changed) if key in state and ".original_module." not in key]
    held = {tensor.data_ptr() for tensor in adapter.values()}
    return [key for key in in_use if state[key].data_ptr() not in held]


def _can_be_saved_whole(path: str, layer: nn.Module) -> bool:
    """Say whether it is an innermost layer of the base that no adapter wraps."""
    is_innermost = not list(layer.children())
    return is_innermost and path.startswith(_BASE_PREFIX) and not path.endswith(".base_layer")


def _keys_by_name(adapter: Mapping[str, Tensor], state: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    """Match the adapter's tensors with those keys by their memory, since peft gives them other names."""
    by_address = {state[key].data_ptr(): key for key in keys}
    addresses = {name: tensor.data_ptr() for name, tensor in adapter.items()}
    return {name: by_address[address] for name, address in addresses.items() if address in by_address}
