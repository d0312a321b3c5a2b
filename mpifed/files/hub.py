"""Hugging Face's libraries, and what they load by name or from a folder."""

import contextlib
import importlib
from typing import Any

from mpifed.errors import BadInput, blamed_on


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise BadInput(f'This needs {name}. Install it with `pip install "mpifed[huggingface]"`.') from None


def load(kind: str, name: str, **options: Any) -> Any:
    """What has been downloaded is used as it is, so that a job needs no network and its base never changes."""
    transformers = library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    loader = getattr(transformers, kind).from_pretrained
    with contextlib.suppress(Exception):
        return loader(name, local_files_only=True, **options)
    cure = "Check the name. On a node without a network, first run `mpifed prepare` on one that has."
    with blamed_on(f"Cannot load {name}", cure):
        return loader(name, **options)
