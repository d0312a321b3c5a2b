"""Knowing running text again after it has been cut into other samples, none of which a model would recognize."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.data import DataSettings

RUNNING_TEXT = "running_text"
"""The key of `describe_running_text` in a corpus's encoding."""


def describe_running_text(texts: Iterable[str], data: DataSettings, tokenizer: str) -> dict[str, Any]:
    """Return a digest of the texts that does not depend on where they are cut, and how they are."""
    characters = Counter[str]()
    for text in texts:
        characters.update(text)
    printed = sorted((character, count) for character, count in characters.items() if not character.isspace())
    unit = data.text_unit
    if unit == "row":
        unit = f"row of {data.token_limit} tokens of {PurePath(tokenizer).name}"
    return {"digest": hashlib.sha256(repr(printed).encode()).hexdigest()[:16], "unit": unit}


def refuse_other_cut(encoding: Mapping[str, Any], trained_on: Mapping[str, Any], model: str) -> None:
    """Raise BadInput if the encoding is of the text that a model was trained on, cut in another way."""
    ours = encoding.get(RUNNING_TEXT)
    theirs = trained_on.get(RUNNING_TEXT)
    if ours and theirs and ours["digest"] == theirs["digest"] and ours["unit"] != theirs["unit"]:
        raise BadInput(
            f"{model} was trained on this text with each {theirs['unit']} as a sample. With each {ours['unit']} as "
            "one, what it has seen cannot be told. Cut the text as before, or give it a test file of its own."
        )
