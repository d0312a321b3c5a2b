"""Pretrained models from transformers, with low-rank adapters from peft."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mpifed import hub
from mpifed.data.corpus import Corpus
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.experiment.model import HuggingFace, Lora

_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_HEADS = {
    "SEQ_CLS": ("classifier", "score"),
    "TOKEN_CLS": ("classifier", "score"),
    "CAUSAL_LM": (),
    None: ("classifier",),
}
"""The layers that train whole, whether they are new or not. peft adds those of its own tasks."""


def from_hub(settings: HuggingFace, corpus: Corpus, dtype: torch.dtype, predicts_next: bool) -> nn.Module:
    config = hub.load("AutoConfig", settings.name)
    kind, lora_task = _head(settings.name, config, corpus, predicts_next)
    labels = {} if lora_task == "CAUSAL_LM" else {"num_labels": corpus.outputs, "ignore_mismatched_sizes": True}
    network, loading = hub.load(kind, settings.name, dtype=dtype, output_loading_info=True, **labels)
    if lora_task:
        text_config = _text_config(network.config)
        _check_tokens(settings.name, text_config, corpus)
        pad_token = _pad_token(network.config)
        for part in (network.config, text_config):
            part.pad_token_id = pad_token
            part.use_cache = False
    module: nn.Module = network
    if settings.lora:
        module = _adapted(network, settings.lora, lora_task, _new_layers(settings.name, network, loading))
    if lora_task:
        module.register_forward_pre_hook(_Unpadding(pad_token, corpus.is_padded), with_kwargs=True)
    return module


def _head(name: str, config: Any, corpus: Corpus, predicts_next: bool) -> tuple[str, str | None]:
    """The class to load, and what peft calls its task."""
    if corpus.task == "segmentation":
        raise BadInput(
            "model.kind = huggingface has no head for segmentation. Build the model in a factory of your own."
        )
    may_be_text = corpus.all_integers and corpus.x.ndim == 2
    if not hasattr(_text_config(config) if may_be_text else config, "vocab_size"):
        return "AutoModelForImageClassification", None
    if corpus.task != "tokens":
        return "AutoModelForSequenceClassification", "SEQ_CLS"
    if any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in config.architectures or ()):
        return "AutoModelForCausalLM", "CAUSAL_LM"
    # With numbers as targets, a new head over the data's own labels will do, whatever they stand for.
    is_multimodal = _text_config(config) is not config
    if not (corpus.encoding.get("predicts_next") or (predicts_next and is_multimodal)):
        return "AutoModelForTokenClassification", "TOKEN_CLS"
    if not _has_causal_head(config):
        raise BadInput(f"{name} sees the whole text, and with it the next token. Choose a causal model, such as GPT-2.")
    return "AutoModelForCausalLM", "CAUSAL_LM"


def _has_causal_head(config: Any) -> bool:
    """Encoders such as BERT have one too, which is causal only in a checkpoint that was trained with it."""
    transformers = hub.library("transformers")
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder


def _text_config(config: Any) -> Any:
    """A model that also takes images, such as Gemma 3, has the settings for text in a part of its own."""
    return config if hasattr(config, "vocab_size") else config.get_text_config()


def _pad_token(config: Any) -> int:
    """The model's padding token, or else its first EOS. Any token will do, since the attention mask hides it."""
    text_config = _text_config(config)
    for key in ("pad_token_id", "eos_token_id"):
        for part in (text_config, config):
            given = getattr(part, key, None)
            for token in given if isinstance(given, list | tuple) else [given]:
                if token is not None and 0 <= token < text_config.vocab_size:
                    return int(token)
    return 0


def _new_layers(name: str, network: nn.Module, loading: dict[str, Any]) -> list[str]:
    """The outermost layers with weights that the checkpoint lacks, which transformers has drawn at random."""
    new = {*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])}
    parameters = [key for key, _ in network.named_parameters() if key in new]
    layers = {key.rpartition(".")[0] for key in parameters}
    if "" in layers:
        raise BadInput(f"{name} lacks {abridged(parameters, 3)}, which no adapter can hold. Remove model.lora.")
    return sorted(layer for layer in layers if not _is_inside(layer, layers))


def _is_inside(layer: str, others: Iterable[str]) -> bool:
    return any(layer.startswith(f"{other}.") for other in others)


def _check_tokens(name: str, config: Any, corpus: Corpus) -> None:
    if not corpus.all_integers or {field for field, _, _ in corpus.fields} - {*_TEXT_INPUTS, "0"}:
        raise BadInput(f"{name} takes tokens, as text or as {', '.join(_TEXT_INPUTS)}. Set data.text.")
    if (largest := int(corpus.x.max())) >= config.vocab_size:
        raise BadInput(
            f"The data has the token {largest:,}, and the vocabulary of {name} ends at {config.vocab_size - 1:,}. "
            "Use the model's own tokenizer."
        )
    length = corpus.fields[0][1][0] if corpus.fields else corpus.x.shape[1]
    limit = getattr(config, "max_position_embeddings", None) or 0  # XLNet's -1 stands for no limit
    if length > limit > 0:
        raise BadInput(f"The longest sample has {length:,} tokens, and {name} takes {limit:,}. Lower data.max_length.")


def _adapted(network: nn.Module, lora: Lora, task: str | None, new_layers: list[str]) -> nn.Module:
    peft = hub.library("peft")
    heads = _HEADS[task]
    trained = [layer for layer in new_layers if layer not in heads and not _is_inside(layer, heads)]
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=lora.targets,
        task_type=task,
        modules_to_save=(trained or None) if task else [*heads, *trained],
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

    def __init__(self, pad_token: int, is_padded: bool) -> None:
        self._pad_token, self._is_padded = pad_token, is_padded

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
