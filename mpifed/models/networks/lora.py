"""`model.lora`: low-rank adapters on a pretrained network, by way of the library peft."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mpifed import hub
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.experiment.fields import Count, Positive, Section, setting

if TYPE_CHECKING:
    from torch import nn


class Lora(Section):
    """The settings of LoRA, which replaces a frozen weight W by W + (alpha / rank) B A, and trains A and B.

    Hu et al., 2022, "LoRA: Low-Rank Adaptation of Large Language Models".
    For `freeze_a`: Sun et al., 2024, "Improving LoRA in Privacy-preserving Federated Learning".
    """

    rank: Count = setting("Rank of each adapter", 8)
    alpha: Positive | None = setting("The adapter counts alpha / rank times; twice the rank if unset", None)
    targets: list[str] | None = setting("Names of the layers to adapt; peft's choice if unset", None)
    freeze_a: bool = setting("Keep A at its first draw, so that averaging B is exact (FFA-LoRA)", False)


def newly_drawn_layers(name: str, network: nn.Module, loading_info: dict[str, Any]) -> list[str]:
    """Return the outermost layers with weights that the checkpoint lacks, which transformers has drawn at random."""
    mismatched_keys = [key for key, *_ in loading_info["mismatched_keys"]]
    new_keys = {*loading_info["missing_keys"], *mismatched_keys}
    new_parameters = [key for key, _ in network.named_parameters() if key in new_keys]
    layers = {key.rpartition(".")[0] for key in new_parameters}
    if "" in layers:  # a parameter of the network itself
        raise BadInput(f"{name} lacks {abridged(new_parameters, 3)}, which no adapter can hold. Remove model.lora.")
    return sorted(layer for layer in layers if not _is_inside(layer, layers))


def add_adapters(
    network: nn.Module, lora: Lora, peft_task: str | None, head_layers: Collection[str], new_layers: Sequence[str]
) -> nn.Module:
    """Return the network frozen and with adapters. Its head and its newly drawn layers train whole."""
    peft = hub.library("peft")
    trained_whole = [layer for layer in new_layers if layer not in head_layers and not _is_inside(layer, head_layers)]
    if peft_task is None:  # for a task that it knows, peft adds the head itself
        trained_whole = [*head_layers, *trained_whole]
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=lora.targets,
        task_type=peft_task,
        modules_to_save=trained_whole or None,
    )

    candidates = {name.rpartition(".")[2] for name, layer in network.named_modules() if hasattr(layer, "weight")}
    cure = f"Set model.lora.targets to some of {', '.join(sorted(candidates))}."
    for target in lora.targets or ():  # peft is content if just one of them matches
        if not any(f".{name}".endswith(f".{target}") for name, _ in network.named_modules()):
            raise BadInput(f"model.lora.targets has {target!r}, which matches no layer. {cure}")
    with blamed_on("peft cannot add the adapters", cure), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        module: nn.Module = peft.get_peft_model(network, config)

    if lora.freeze_a:
        for name, parameter in module.named_parameters():
            if ".lora_A." in name or ".lora_embedding_A." in name:
                parameter.requires_grad_(False)
    return module


def _is_inside(layer: str, others: Iterable[str]) -> bool:
    return any(layer.startswith(f"{other}.") for other in others)
