"""A table's cells as texts: plain ones, pairs, instructions or chats."""

import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpifed.data.samples import Samples
from mpifed.data.spelling import without_case
from mpifed.data.tables.settings import TableSettings
from mpifed.data.text.layouts import Chat, Instruction, Pair, Text, Turn, normalized
from mpifed.data.text.prompts import filled
from mpifed.errors import BadInput
from mpifed.ragged import Array

_ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "chatbot", "model", "ai"), "assistant"),
}
"""The role that chat templates know, by the names that data sets give it."""
_A_CHAT = 'Give a list of turns, each like {"role": "user", "content": "Hello"}.'


def texts_of(values: Mapping[str, Array], settings: TableSettings, blank: Samples) -> Array:
    """Return each row's text, from the columns that the settings name. `blank` says where the rows come from."""
    if settings.prompt:
        return _as_objects(_instructions(values, settings.prompt, settings.text_columns, blank))
    if settings.messages:
        cells = values[settings.messages].tolist()
        return _as_objects([_chat(cell, settings.messages, row, blank) for row, cell in enumerate(cells)])

    columns = [_plain_texts(values[name], name, blank) for name in settings.text_columns]
    if len(columns) == 1:
        return columns[0]
    firsts, seconds = (map(normalized, column.tolist()) for column in columns)
    return _as_objects(list(map(Pair, firsts, seconds)))


def is_text(column: Array) -> bool:
    are_strings = column.dtype == object and all(isinstance(cell, str) for cell in column.tolist())
    return column.ndim == 1 and (column.dtype.kind == "U" or are_strings)


def _plain_texts(column: Array, name: str, blank: Samples) -> Array:
    if is_text(column):
        return column
    if any(map(_is_chat, column[:1].tolist())):
        raise BadInput(f"{blank.origin}: {name} holds chats. Name it as data.messages, and remove data.text.")
    raise BadInput(f"{blank.origin}: {name} holds no text. Name another data.text.")


def _instructions(values: Mapping[str, Array], prompt: str, names: Sequence[str], blank: Samples) -> list[Instruction]:
    """The last of `names` is the column of answers."""
    columns = [_as_strings(values[name], name, blank) for name in names]
    return [
        Instruction(filled(prompt, dict(zip(names, cells, strict=False))), answer, tuple(cells))
        for *cells, answer in zip(*columns, strict=True)
    ]


def _as_strings(column: Array, name: str, blank: Samples) -> list[str]:
    """Return the cells as text. A gap is an empty one, as is many an instruction's context."""
    if column.dtype.kind == "f":  # As one of Python's floats, a float32 of 0.1 is 0.10000000149011612.
        column = column.astype(str).astype(np.float64)
    strings = []
    for row, cell in enumerate(column.tolist()):
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            strings.append("")
        elif isinstance(cell, float) and cell.is_integer():  # One gap makes floats of a column of whole numbers.
            strings.append(str(int(cell)))
        elif isinstance(cell, str | int | float):
            strings.append(normalized(str(cell)))
        else:
            cure = "Name it as data.messages." if _is_chat(cell) else "Name a column of text."
            raise blank.error(row, f"{name} holds a {type(cell).__name__}, and no text. {cure}")
    return strings


def _chat(cell: Any, name: str, row: int, blank: Samples) -> Chat:
    """A CSV file or a workbook has its chats as JSON. A gap is a chat without turns."""
    if isinstance(cell, str):
        with contextlib.suppress(ValueError, RecursionError):
            cell = json.loads(cell.strip() or "null")
    if cell is None or cell == []:
        return Chat([])
    if not _is_chat(cell):
        raise blank.error(row, f"{name} holds no chat. {_A_CHAT}")
    return Chat(list(map(_tidied, cell)))


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(map(_is_turn, cell))


def _is_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and isinstance(turn.get("role"), str) and ("content" in turn or "tool_calls" in turn)


def _tidied(turn: Turn) -> Turn:
    """Parquet gives each turn the keys of all others, with None for those that it lacks."""
    given = {key: value for key, value in turn.items() if value is not None}
    content = given.get("content", "")
    return given | {
        "role": _usual_spelling(given["role"]),
        "content": content if isinstance(content, list) else normalized(str(content)),
    }


def _usual_spelling(role: str) -> str:
    """The turn of an `Assistant` or of `gpt` would not count in the loss."""
    return _ROLES.get(without_case(role), role)


def _as_objects(texts: Sequence[Text]) -> Array:
    return np.fromiter(texts, object, len(texts))
