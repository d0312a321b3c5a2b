"""Hugging Face's libraries, and what they load by name or from a folder."""

import contextlib
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from mpifed.errors import BadInput, blamed_on


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise BadInput(f'This needs {name}. Install it with `pip install "mpifed[huggingface]"`.') from None


def load(kind: str, name: str, **options: Any) -> Any:
    return _loaded(partial(_loader(kind), name, **options), name)


def download_model(name: str) -> None:
    load("AutoModel", name)


def load_tokenizer(name: str) -> Any:
    loader = _loader("AutoTokenizer")

    def whole(**options: Any) -> Any:
        tokenizer = loader(name, **options)
        # Without its files, transformers makes one up from the model's configuration.
        if len(tokenizer.get_vocab().keys() - {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}) < 2:
            raise BadInput(
                f"{name} lacks its tokenizer's files, so every word would be unknown. Save the tokenizer beside the "
                "model, or name one in data.tokenizer."
            )
        return tokenizer

    return _loaded(whole, name)


def _loader(kind: str) -> Any:
    transformers = library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained


def _loaded(read: Callable[..., Any], name: str) -> Any:
    """What has been downloaded is used as it is, so that a job needs no network and its base never changes."""
    with contextlib.suppress(Exception):
        return read(local_files_only=True)
    cure = "Check the name. On a node without a network, first run `mpifed prepare` on one that has."
    with blamed_on(f"Cannot load {name}", cure):
        return read()
