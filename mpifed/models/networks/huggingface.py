"""`model.kind = "huggingface"`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from mpifed import hub
from mpifed.errors import BadInput
from mpifed.experiment.fields import setting
from mpifed.experiment.model import SEND_DESCRIPTION, ModelSettings, Send
from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.lora import Lora, add_adapters, newly_drawn_layers

if TYPE_CHECKING:
    from torch import nn

    from mpifed.data.corpus import Corpus


_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class _Head(NamedTuple):
    """What is put on top of the pretrained base."""

    auto_class: str
    """The class of transformers that loads the model with this head."""
    peft_task: str | None
    """What peft calls the task. It has no name for classifying images."""
    layers: tuple[str, ...]
    """The names that the head may have. It trains whole, also beside adapters."""


_IMAGE_CLASSIFIER = _Head("AutoModelForImageClassification", None, ("classifier",))
_TEXT_CLASSIFIER = _Head("AutoModelForSequenceClassification", "SEQ_CLS", ("classifier", "score"))
_TOKEN_CLASSIFIER = _Head("AutoModelForTokenClassification", "TOKEN_CLS", ("classifier", "score"))
_LANGUAGE_MODEL = _Head("AutoModelForCausalLM", "CAUSAL_LM", ())


class HuggingFace(Architecture):
    """A pretrained model of the library transformers, with the head that the task needs and optionally with LoRA."""

    class Settings(ModelSettings):
        send: Send = setting(SEND_DESCRIPTION, "trainable")
        name: str = setting("A model's name on the hub, or its folder")
        lora: Lora | None = setting("Train only low-rank adapters, the head and any new layer", None)

        takes_tokens = True
        may_keep_state = True

        @property
        def hub_name(self) -> str:
            return self.name

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from mpifed.models.networks.layers import PaddingHook

        name = self.settings.name
        head = _choose_head(name, spec)
        reads_text = head is not _IMAGE_CLASSIFIER

        network, loading_info = _load(name, head, spec)
        if reads_text:
            _check_tokens(name, _text_config(network.config), spec.corpus)
            _configure_for_training(network.config)

        module: nn.Module = network
        if self.settings.lora:
            new_layers = newly_drawn_layers(name, network, loading_info)
            module = add_adapters(network, self.settings.lora, head.peft_task, head.layers, new_layers)
        if reads_text:
            hook = PaddingHook(_TEXT_INPUTS, network.config.pad_token_id, spec.corpus.is_padded)
            module.register_forward_pre_hook(hook, with_kwargs=True)
        return module


def _choose_head(name: str, spec: NetworkSpec) -> _Head:
    """Return the head that suits both the pretrained model and the task."""
    corpus = spec.corpus
    config = hub.load("AutoConfig", name)
    if corpus.task == "segmentation":
        raise BadInput(
            "model.kind = huggingface has no head for segmentation. Build the model in a factory of your own."
        )

    may_be_text = corpus.all_integers and corpus.x.ndim == 2
    input_config = _text_config(config) if may_be_text else config
    if not hasattr(input_config, "vocab_size"):
        return _IMAGE_CLASSIFIER
    if corpus.task != "tokens":
        return _TEXT_CLASSIFIER

    saved_as = config.architectures or ()
    if any(class_name.endswith(("ForCausalLM", "LMHeadModel")) for class_name in saved_as):
        return _LANGUAGE_MODEL
    # With numbers as targets, a new head over the data's own labels will do, whatever they stand for.
    is_multimodal = _text_config(config) is not config
    needs_language_model = corpus.encoding.get("predicts_next") or (spec.predicts_next_token and is_multimodal)
    if not needs_language_model:
        return _TOKEN_CLASSIFIER
    if not _has_causal_head(config):
        raise BadInput(f"{name} sees the whole text, and with it the next token. Choose a causal model, such as GPT-2.")
    return _LANGUAGE_MODEL


def _has_causal_head(config: Any) -> bool:
    """Say whether the model is a decoder. BERT has such a head too, but it is causal only if it was trained so."""
    transformers = hub.library("transformers")
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder


def _load(name: str, head: _Head, spec: NetworkSpec) -> Any:
    """Return the network, and transformers' account of the weights that it did not find."""
    options: dict[str, Any] = {"dtype": spec.dtype, "output_loading_info": True}
    if head is not _LANGUAGE_MODEL:
        options |= {"num_labels": spec.outputs, "ignore_mismatched_sizes": True}
    return hub.load(head.auto_class, name, **options)


def _text_config(config: Any) -> Any:
    """Return the settings for text. A model that also takes images, such as Gemma 3, keeps them in a part."""
    return config if hasattr(config, "vocab_size") else config.get_text_config()


def _check_tokens(name: str, text_config: Any, corpus: Corpus) -> None:
    """Raise BadInput unless the samples are tokens of the model's vocabulary, in rows that are not too long."""
    input_names = {input_name for input_name, _, _ in corpus.fields}
    if not corpus.all_integers or not input_names <= {*_TEXT_INPUTS, "0"}:
        raise BadInput(f"{name} takes tokens, as text or as {', '.join(_TEXT_INPUTS)}. Set data.text.")

    largest = int(corpus.x.max())
    last_token = text_config.vocab_size - 1
    if largest > last_token:
        raise BadInput(
            f"The data has the token {largest:,}, and the vocabulary of {name} ends at {last_token:,}. "
            "Use the model's own tokenizer."
        )

    length = corpus.x.shape[1]
    if corpus.fields:
        _, first_shape, _ = corpus.fields[0]
        length = first_shape[0]
    limit = getattr(text_config, "max_position_embeddings", None) or 0
    if length > limit > 0:  # XLNet's -1 stands for no limit
        raise BadInput(f"The longest sample has {length:,} tokens, and {name} takes {limit:,}. Lower data.max_length.")


def _configure_for_training(config: Any) -> None:
    """Give the model a padding token, and turn off the cache of keys and values, which only generation needs."""
    pad_token = _pad_token(config)
    for part in (config, _text_config(config)):
        part.pad_token_id = pad_token
        part.use_cache = False


def _pad_token(config: Any) -> int:
    """Return the model's padding token, or else its first EOS. Any token will do, since the attention mask hides it."""
    text_config = _text_config(config)
    for key in ("pad_token_id", "eos_token_id"):
        for part in (text_config, config):
            given = getattr(part, key, None)
            tokens = given if isinstance(given, list | tuple) else [given]
            for token in tokens:
                if token is not None and 0 <= token < text_config.vocab_size:
                    return int(token)
    return 0
