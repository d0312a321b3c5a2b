"""What a sample of text may be besides a plain string, and the tokens that it becomes."""

import json
import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

END = "<end>"
"""Under `characters` and `words`, the token after an answer, a packed text or the first of a pair. No text gives it."""
FOR_CHATS = "Name a chat model's tokenizer in data.tokenizer, or lay the text out with data.prompt and data.answer."

Turn = dict[str, Any]
"""One message of a chat, with its `role` and its `content`."""

_BETWEEN_TEXTS = "\N{INFORMATION SEPARATOR ONE}"


@dataclass(frozen=True, slots=True)
class Pair:
    """Two texts that a model compares, such as a premise and a hypothesis."""

    first: str
    second: str


@dataclass(frozen=True, slots=True)
class Instruction:
    """A prompt and its answer."""

    prompt: str
    answer: str
    cells: tuple[str, ...]
    """What the prompt's template was filled with."""


@dataclass(frozen=True, slots=True)
class Chat:
    """The turns of one conversation."""

    turns: list[Turn]


Text = str | Pair | Instruction | Chat


class MarkedTokens(NamedTuple):
    """A text's tokens, and whether each counts in the loss."""

    ids: list[int]
    counts: list[bool]

    @classmethod
    def counting_from(cls, place: int, ids: list[int]) -> Self:
        return cls(ids, [False] * place + [True] * (len(ids) - place))


class PairTokens(NamedTuple):
    """The rows of tokens of some pairs."""

    ids: list[list[int]]
    type_ids: list[list[int]] | None
    """Which of its two texts each token is from, if the tokenizer says so."""
    is_cut: bool


def content_of(text: Text) -> str:
    """Return what a sample is known by. No template has a part in it, so another one makes no new sample."""
    if isinstance(text, Pair):
        return _BETWEEN_TEXTS.join([text.first, text.second])
    if isinstance(text, Instruction):
        return _BETWEEN_TEXTS.join([*sorted(filter(None, text.cells)), text.answer])
    if isinstance(text, Chat):
        return _BETWEEN_TEXTS.join(map(_content_of_turn, text.turns))
    return text


def has_answer(text: Instruction | Chat) -> bool:
    if isinstance(text, Instruction):
        return bool(text.answer.strip())
    return any(is_taught(turn) and _content_of_turn(turn).strip() for turn in text.turns)


def is_taught(turn: Turn) -> bool:
    """Tell whether a turn counts in the loss. OpenAI's format gives the weight 0 to an answer that must not."""
    return bool(turn["role"] == "assistant" and turn.get("weight") != 0)


def normalized(text: str) -> str:
    """Return the text with its accents composed, since programs differ in how they store those."""
    return unicodedata.normalize("NFC", text)


def _content_of_turn(turn: Turn) -> str:
    content = turn.get("content") or turn.get("tool_calls") or ""
    return content if isinstance(content, str) else json.dumps(content, sort_keys=True, default=str)
