"""The configuration of a model of transformers: as it is published or as its type has it, with `model.config`."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from mpifed import hub
from mpifed.data.text.layouts import END
from mpifed.errors import BadInput, blamed_on, suggestion

_TOKEN_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")


def published_config(name: str, changes: Mapping[str, Any]) -> Any:
    """Return the configuration of a model on the hub or in a folder, changed."""
    config = hub.load("AutoConfig", name)
    _refuse_unknown_keys(config, changes, name)
    with _blamed_on_changes(name):
        _apply(config, changes)
    return config


def config_of_type(model_type: str, changes: Mapping[str, Any]) -> Any:
    """Return a new configuration. It is built with the changes, so that sizes which follow from others do."""
    transformers = hub.quiet_transformers()
    if model_type not in transformers.CONFIG_MAPPING:
        raise BadInput(
            f"{model_type} is no model type of transformers, no folder, and no name such as owner/model. "
            f"{suggestion(model_type, transformers.CONFIG_MAPPING.keys())}"
        )
    with _blamed_on_changes(model_type):
        usual = transformers.AutoConfig.for_model(model_type)
        _refuse_unknown_keys(usual, changes, model_type)
        return transformers.AutoConfig.for_model(model_type, **_by_own_names(usual, changes))


def text_config_of(config: Any) -> Any:
    """Return the settings for text. A model that also takes images, such as Gemma 3, keeps them in a part."""
    return config if hasattr(config, "vocab_size") else config.get_text_config()


def fit_to_tokenizer(config: Any, encoding: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """Give a new model the data's vocabulary and special tokens, but for those that `changes` set."""
    tokens: tuple[int | None, ...]
    if "vocabulary" in encoding:
        vocabulary = encoding["vocabulary"]
        tokens = (None, vocabulary.index(END) if END in vocabulary else None, 0)
    else:
        tokenizer = hub.load_tokenizer(encoding["tokenizer"])
        # The padding token's embedding never trains, and that of EOS must.
        padding = None if tokenizer.pad_token_id == tokenizer.eos_token_id else tokenizer.pad_token_id
        tokens = (tokenizer.bos_token_id, tokenizer.eos_token_id, padding)

    text_config = text_config_of(config)
    given = changes if text_config is config else changes.get("text_config", {})
    for key, value in {"vocab_size": encoding["tokens"], **dict(zip(_TOKEN_KEYS, tokens, strict=True))}.items():
        if key not in given:
            setattr(text_config, key, value)


def _refuse_unknown_keys(config: Any, changes: Mapping[str, Any], name: str, prefix: str = "model.config.") -> None:
    """transformers takes any key, so a misspelt one would change nothing."""
    for key, value in changes.items():
        if not hasattr(config, key) and key != "attn_implementation":
            raise BadInput(f"{prefix}{key} is no setting of {name}. {suggestion(key, config.to_dict(), prefix)}")
        if _is_part(config, key, value):
            _refuse_unknown_keys(getattr(config, key), value, name, f"{prefix}{key}.")


def _apply(config: Any, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if _is_part(config, key, value):
            _apply(getattr(config, key), value)
        else:
            setattr(config, "_attn_implementation" if key == "attn_implementation" else key, value)


def _by_own_names(config: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy with a common name such as `hidden_size` replaced by the type's own, such as `n_embd`."""
    return {config.attribute_map.get(key, key): copy.deepcopy(value) for key, value in changes.items()}


def _is_part(config: Any, key: str, value: Any) -> bool:
    return isinstance(value, Mapping) and hasattr(getattr(config, key, None), "to_dict")


def _blamed_on_changes(name: str) -> AbstractContextManager[None]:
    return blamed_on(f"{name} cannot be configured so", "Check model.config.")
