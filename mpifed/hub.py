"""Loading models and tokenizers with Hugging Face's libraries, which are an optional extra."""

import contextlib
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from mpifed.errors import BadInput, blamed_on


def library(name: str) -> Any:
    """Import one of Hugging Face's libraries, or raise BadInput that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise BadInput(f'This needs {name}. Install it with `pip install "mpifed[huggingface]"`.') from None


def load(auto_class: str, name: str, **options: Any) -> Any:
    """Return what a class of transformers, such as `AutoConfig`, loads from a name on the hub or from a folder."""
    from_pretrained = _from_pretrained(auto_class)
    return _load_offline_first(partial(from_pretrained, name, **options), name)


def download_model(name: str, with_weights: bool = True) -> None:
    """Bring a model into Hugging Face's cache, so that a job needs no network."""
    load("AutoModel" if with_weights else "AutoConfig", name)


def load_tokenizer(name: str) -> Any:
    """Return the tokenizer of a model, or raise BadInput if the model was saved without it."""
    from_pretrained = _from_pretrained("AutoTokenizer")

    def load_with_its_files(**options: Any) -> Any:
        tokenizer = from_pretrained(name, **options)
        # Without its files, transformers makes one up from the model's configuration.
        special_tokens = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        ordinary_tokens = tokenizer.get_vocab().keys() - special_tokens
        if len(ordinary_tokens) < 2:
            raise BadInput(
                f"{name} lacks its tokenizer's files, so every word would be unknown. Save the tokenizer beside the "
                "model, or name one in data.tokenizer."
            )
        return tokenizer

    return _load_offline_first(load_with_its_files, name)


def _from_pretrained(auto_class: str) -> Any:
    return getattr(quiet_transformers(), auto_class).from_pretrained


def quiet_transformers() -> Any:
    """Return the library, with its warnings and progress bars turned off."""
    transformers = library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _load_offline_first(read: Callable[..., Any], name: str) -> Any:
    """Use what has been downloaded as it is, so that a job needs no network and its base never changes."""
    with contextlib.suppress(Exception):
        return read(local_files_only=True)
    cure = "Check the name. On a node without a network, first run `mpifed prepare` on one that has."
    with blamed_on(f"Cannot load {name}", cure):
        return read()
