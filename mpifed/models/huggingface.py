"""Pretrained models from transformers, with low-rank adapters from peft."""

import json
import sys
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from mpifed.data.corpus import Corpus
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment.model import HuggingFace, Lora
from mpifed.files import hub
from mpifed.models.layout import Role
from mpifed.models.model import Model
from mpifed.ragged import Array

_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def from_hub(settings: HuggingFace, corpus: Corpus, dtype: torch.dtype) -> nn.Module:
    config = hub.load("AutoConfig", settings.name)
    kind, lora_task = _head(settings.name, config, corpus)
    labels = {} if lora_task == "CAUSAL_LM" else {"num_labels": corpus.outputs, "ignore_mismatched_sizes": True}
    network = hub.load(kind, settings.name, dtype=dtype, **labels)
    if lora_task:
        _check_tokens(settings.name, network.config, corpus)
        if network.config.pad_token_id is None:
            network.config.pad_token_id = network.config.eos_token_id
        network.config.use_cache = False
    module: nn.Module = _adapted(network, settings.lora, lora_task) if settings.lora else network
    if lora_task:
        module.register_forward_pre_hook(_Unpadding(network.config.pad_token_id, corpus.is_padded), with_kwargs=True)
    return module


def download(settings: HuggingFace) -> None:
    hub.load("AutoModel", settings.name)


def describe_adapter(model: Model) -> tuple[dict[str, Any] | None, dict[str, Array]]:
    """For a checkpoint: its settings and where the state dict has its tensors, and the tensors that are constants."""
    peft = sys.modules.get("peft")
    if peft is None or not isinstance(model.module, peft.PeftModel):
        return None, {}
    module: Any = model.module
    state, tensors = module.state_dict(), peft.get_peft_model_state_dict(module, save_embedding_layers=False)
    stored = {state[key].data_ptr(): key for key in model.layout.keys(Role.SHARED)}
    keys = {name: stored[tensor.data_ptr()] for name, tensor in tensors.items() if tensor.data_ptr() in stored}
    constants = {f"adapter/{name}": tensor.cpu().numpy() for name, tensor in tensors.items() if name not in keys}
    config = json.dumps(module.active_peft_config.to_dict() | {"inference_mode": True}, default=sorted)
    return {"config": config, "keys": keys}, constants


def _head(name: str, config: Any, corpus: Corpus) -> tuple[str, str | None]:
    """The class to load, and what peft calls its task."""
    if corpus.task == "segmentation":
        raise BadInput(
            "model.kind = huggingface has no head for segmentation. Build the model in a factory of your own."
        )
    if not hasattr(config, "vocab_size"):
        return "AutoModelForImageClassification", None
    if corpus.task != "tokens":
        return "AutoModelForSequenceClassification", "SEQ_CLS"
    if any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in config.architectures or ()):
        return "AutoModelForCausalLM", "CAUSAL_LM"
    if corpus.encoding.get("predicts_next"):
        raise BadInput(f"{name} sees the whole text, and with it the next token. Choose a causal model, such as GPT-2.")
    return "AutoModelForTokenClassification", "TOKEN_CLS"


def _check_tokens(name: str, config: Any, corpus: Corpus) -> None:
    if not corpus.all_integers or {field for field, _, _ in corpus.fields} - {*_TEXT_INPUTS, "0"}:
        raise BadInput(f"{name} takes tokens, as text or as {', '.join(_TEXT_INPUTS)}. Set data.text.")
    if (largest := int(corpus.x.max())) >= config.vocab_size:
        raise BadInput(
            f"The data has the token {largest:,}, and the vocabulary of {name} ends at {config.vocab_size - 1:,}. "
            "Use the model's own tokenizer."
        )
    length = corpus.fields[0][1][0] if corpus.fields else corpus.x.shape[1]
    if length > (limit := getattr(config, "max_position_embeddings", length)):
        raise BadInput(f"The longest sample has {length:,} tokens, and {name} takes {limit:,}. Lower data.max_length.")


def _adapted(network: nn.Module, lora: Lora, task: str | None) -> nn.Module:
    peft = hub.library("peft")
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=lora.targets,
        task_type=task,
        modules_to_save=None if task else ["classifier"],
    )
    layers = {name.rpartition(".")[2] for name, layer in network.named_modules() if hasattr(layer, "weight")}
    cure = f"Set model.lora.targets to some of {', '.join(sorted(layers))}."
    for target in lora.targets or ():  # peft is content if one of them matches
        if not any(f".{name}".endswith(f".{target}") for name, _ in network.named_modules()):
            raise BadInput(f"model.lora.targets has {target!r}, which matches no layer. {cure}")
    with blamed_on("peft cannot add the adapters", cure), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        module: nn.Module = peft.get_peft_model(network, config)
    for name, parameter in module.named_parameters():
        if lora.freeze_a and (".lora_A." in name or ".lora_embedding_A." in name):
            parameter.requires_grad_(False)
    return module


class _Unpadding:
    """Cuts off what is padding in the whole batch, and writes the rest with the model's own padding token."""

    def __init__(self, pad_token: int | None, is_padded: bool) -> None:
        self._pad_token, self._is_padded = pad_token or 0, is_padded

    def __call__(self, _: nn.Module, args: tuple[Tensor, ...], given: dict[str, Tensor]) -> Any:
        inputs = dict(zip(_TEXT_INPUTS, args, strict=False)) | given
        ids = inputs["input_ids"]
        if "attention_mask" not in inputs:
            is_before_the_end = (ids != 0).flip(1).cumsum(1).flip(1) > 0
            inputs["attention_mask"] = is_before_the_end.long() if self._is_padded else torch.ones_like(ids).long()
        mask = inputs["attention_mask"]
        inputs["input_ids"] = ids.masked_fill(mask == 0, self._pad_token)
        length = max(int((mask.any(0) * torch.arange(1, mask.shape[1] + 1, device=mask.device)).max()), 1)
        return (), {name: values[:, :length] for name, values in inputs.items()}
