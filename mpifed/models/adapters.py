"""What an adapter for peft must hold, so that it gives the run's model on top of the pretrained base."""

import json
import sys
from typing import Any

from torch import Tensor

from mpifed.models.layout import Role
from mpifed.models.model import Model
from mpifed.ragged import Array

_ROOT = "base_model.model."


def describe_adapter(model: Model) -> tuple[dict[str, Any] | None, dict[str, Array]]:
    """For a checkpoint: its settings and where the state dict has its tensors, and the tensors that are constants."""
    peft = sys.modules.get("peft")
    if peft is None or not isinstance(model.module, peft.PeftModel):
        return None, {}
    module: Any = model.module
    state = module.state_dict()
    tensors = peft.get_peft_model_state_dict(module, save_embedding_layers=False)
    config = module.active_peft_config.to_dict() | {"inference_mode": True}

    # peft saves its own layers. Any other that differs from the base goes along whole, as BatchNorm does.
    lost = []
    whole_layers = set()
    for key in _changed_outside(model, state, tensors):
        path = key.rpartition(".")[0]
        layer = module.get_submodule(path)
        if list(layer.children()) or path.endswith(".base_layer") or not path.startswith(_ROOT):
            lost.append(key)
        else:
            whole_layers.add(path.removeprefix(_ROOT))
            tensors |= layer.state_dict(prefix=f"{path}.")
    if whole_layers:
        config["modules_to_save"] = [*(config["modules_to_save"] or ()), *sorted(whole_layers)]

    places = {role: {state[key].data_ptr(): key for key in model.layout.keys(role)} for role in Role}
    keys, constant_keys = (
        {name: places[role][tensor.data_ptr()] for name, tensor in tensors.items() if tensor.data_ptr() in places[role]}
        for role in (Role.SHARED, Role.CONSTANT)
    )
    constants = {f"adapter/{name}": tensor.cpu().numpy() for name, tensor in tensors.items() if name not in keys}
    description = {"config": json.dumps(config, default=sorted), "keys": keys, "constants": constant_keys, "lost": lost}
    return description, constants


def _changed_outside(model: Model, state: dict[str, Any], saved: dict[str, Tensor]) -> list[str]:
    held = {tensor.data_ptr() for tensor in saved.values()}
    changed = {slot.name for slot in model.layout.parameters} | model.changing | model.set_by_init
    # A layer that peft has copied keeps its original, which is never called.
    used = [key for key in sorted(changed) if key in state and ".original_module." not in key]
    return [key for key in used if state[key].data_ptr() not in held]
