"""`model.kind = "huggingface"`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mpifed import hub
from mpifed.errors import BadInput, abridged, blamed_on, in_bytes
from mpifed.experiment.fields import setting
from mpifed.experiment.model import SEND_DESCRIPTION, ModelSettings, Send
from mpifed.models.networks.base import Architecture, NetworkSpec
from mpifed.models.networks.hub_configs import config_of_type, fit_to_tokenizer, published_config, text_config_of
from mpifed.models.networks.lora import Lora, add_adapters, newly_drawn_layers

if TYPE_CHECKING:
    from torch import nn

    from mpifed.data.corpus import Corpus
    from mpifed.experiment.sections import Sections


_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_FEWEST_COPIES = 2
"""Even with a GPU, the host holds the weights and their update."""


class _Head(NamedTuple):
    """What is put on top of the base."""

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
    """A model of the library transformers, with the head that the task needs and optionally with LoRA."""

    class Settings(ModelSettings):
        send: Send = setting(SEND_DESCRIPTION, "trainable")
        name: str = setting(
            "A model's name on the hub, or its folder. Without `pretrained`, also a type such as `gpt2`"
        )
        pretrained: bool = setting("Start from the model's weights; `false` draws random ones", True)
        config: dict[str, Any] = setting("Changes to the model's configuration, such as `{ n_layer = 2 }`", {})
        lora: Lora | None = setting("Train only low-rank adapters, the head and any new layer", None)

        takes_tokens = True
        may_keep_state = True
        is_of_transformers = True

        def problems(self, experiment: Sections) -> Iterator[str]:
            yield from super().problems(experiment)
            if self.lora and not self.pretrained:
                yield "model.lora would freeze random weights, since model.pretrained is false. Remove one of them."
            if decided := self.config.keys() & {"num_labels", "id2label", "dtype", "torch_dtype"}:
                yield f"model.config.{min(decided)} follows from the data or from [run]. Remove it."

        @property
        def hub_name(self) -> str | None:
            is_type = not self.pretrained and "/" not in self.name and not Path(self.name, "config.json").is_file()
            return None if is_type else self.name

        @property
        def has_hub_weights(self) -> bool:
            return self.pretrained

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from mpifed.models.networks.layers import PaddingHook

        name = self.settings.name
        config = self._config(spec.corpus)
        head = _choose_head(self.settings, config, spec)
        reads_text = head is not _IMAGE_CLASSIFIER

        if head is not _LANGUAGE_MODEL:
            config.num_labels = spec.outputs
        if self.settings.pretrained:
            network, loading_info = _load(self.settings, config, head, spec)
        else:
            network = _draw(name, config, head, spec)
        if reads_text:
            _check_tokens(name, text_config_of(network.config), spec.corpus)
            _configure_for_training(network.config)

        module: nn.Module = network
        if self.settings.lora:
            new_layers = newly_drawn_layers(name, network, loading_info)
            module = add_adapters(network, self.settings.lora, head.peft_task, head.layers, new_layers)
        if reads_text:
            hook = PaddingHook(_TEXT_INPUTS, network.config.pad_token_id, spec.corpus.is_padded)
            module.register_forward_pre_hook(hook, with_kwargs=True)
        return module

    def _config(self, corpus: Corpus) -> Any:
        settings = self.settings
        make_config = published_config if settings.hub_name else config_of_type
        config = make_config(settings.name, settings.config)
        has_other_tokenizer = corpus.encoding.get("tokenizer") not in (None, settings.hub_name)
        if has_other_tokenizer and not settings.pretrained:
            fit_to_tokenizer(config, corpus.encoding, settings.config)
        return config


def _choose_head(settings: HuggingFace.Settings, config: Any, spec: NetworkSpec) -> _Head:
    """Return the head that suits both the model and the task."""
    corpus = spec.corpus
    name = settings.name
    if corpus.task == "segmentation":
        raise BadInput(
            "model.kind = huggingface has no head for segmentation. Build the model in a factory of your own."
        )

    may_be_text = corpus.all_integers and corpus.x.ndim == 2
    input_config = text_config_of(config) if may_be_text else config
    if not hasattr(input_config, "vocab_size"):
        return _IMAGE_CLASSIFIER
    if corpus.task != "tokens":
        return _TEXT_CLASSIFIER

    saved_as = config.architectures or ()
    if any(class_name.endswith(("ForCausalLM", "LMHeadModel")) for class_name in saved_as):
        return _LANGUAGE_MODEL
    # With numbers as targets, a new head over the data's own labels will do, whatever they stand for.
    is_multimodal = text_config_of(config) is not config
    takes_no_new_head = is_multimodal or not settings.pretrained
    needs_language_model = corpus.encoding.get("predicts_next") or (spec.predicts_next_token and takes_no_new_head)
    if not needs_language_model:
        return _TOKEN_CLASSIFIER
    if not _has_causal_head(config):
        raise BadInput(f"{name} sees the whole text, and with it the next token. Choose a causal model, such as GPT-2.")
    return _LANGUAGE_MODEL


def _has_causal_head(config: Any) -> bool:
    """Say whether the model is a decoder. BERT has such a head too, but it is causal only if it was trained so."""
    transformers = hub.library("transformers")
    sees_all = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    is_encoder = sees_all or config.is_encoder_decoder
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder


def _load(settings: HuggingFace.Settings, config: Any, head: _Head, spec: NetworkSpec) -> Any:
    """Return the network, and transformers' account of the weights that it did not find."""
    network, loading_info = hub.load(
        head.auto_class,
        settings.name,
        config=config,
        dtype=spec.dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=head is not _LANGUAGE_MODEL or bool(settings.config),
    )
    base = f"{network.base_model_prefix}."
    lost = sorted(key for key, *_ in loading_info["mismatched_keys"] if key.startswith(base))
    if lost and settings.config:
        raise BadInput(
            f"model.config changes the shapes of {abridged(lost, 3)}, so their pretrained weights would be lost. "
            "Keep the sizes, or set model.pretrained = false."
        )
    return network, loading_info


def _draw(name: str, config: Any, head: _Head, spec: NetworkSpec) -> Any:
    """Return the network with random weights. A type may have billions of them, so they are counted first."""
    import psutil
    import torch

    from_config = getattr(hub.quiet_transformers(), head.auto_class).from_config
    with blamed_on(f"Cannot build {name}", "Check model.name and model.config."):
        with torch.device("meta"):
            count = from_config(config, dtype=spec.dtype).num_parameters()
        needed = _FEWEST_COPIES * count * spec.dtype.itemsize
        if needed > psutil.virtual_memory().total:
            raise BadInput(
                f"{name} would have {count:,} parameters, and need over {in_bytes(needed)} to train. "
                "Make it smaller in model.config, as with num_hidden_layers and hidden_size."
            )
        return from_config(config, dtype=spec.dtype)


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
    for part in (config, text_config_of(config)):
        part.pad_token_id = pad_token
        part.use_cache = False


def _pad_token(config: Any) -> int:
    """Return the model's padding token, or else its first EOS. Any token will do, since the attention mask hides it."""
    text_config = text_config_of(config)
    for key in ("pad_token_id", "eos_token_id"):
        for part in (text_config, config):
            given = getattr(part, key, None)
            tokens = given if isinstance(given, list | tuple) else [given]
            for token in tokens:
                if token is not None and 0 <= token < text_config.vocab_size:
                    return int(token)
    return 0
