"""What a tokenizer is, and the two that need no library: by characters and by words."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from mpifed.data.text.layouts import END, FOR_CHATS, Chat, Instruction, MarkedTokens, Pair, PairTokens, Text
from mpifed.data.text.vocabulary import UNKNOWN
from mpifed.errors import BadInput

MAX_TOKENS = 4096
"""A longer text is refused, unless `data.max_length` allows it."""

_WORD = re.compile(r"\w+(?:['\N{RIGHT SINGLE QUOTATION MARK}]\w+)*|[^\w\s]")
SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "characters": list,
    "words": lambda text: _WORD.findall(text.casefold()),
}

Token = TypeVar("Token")


@dataclass(frozen=True)
class Framing:
    """What the tokens are for, and how a long text is cut."""

    predicts_next: bool
    keeps_end: bool
    """Whether the label is what follows the text, so that its end is the part to keep."""
    limit: int | None
    packs: bool = False
    """Whether texts will be joined into rows of `limit` tokens, so that none is cut short."""

    def cut(self, tokens: list[Token]) -> list[Token]:
        if not self.limit or self.packs:
            return tokens
        return tokens[-self.limit :] if self.keeps_end else tokens[: self.limit]


class Tokenizer(ABC):
    """Turns texts into token numbers."""

    framing: Framing
    encoding: dict[str, Any]
    """What the corpus records of it. `tokens` is the size of its vocabulary."""
    needs_attention_mask = False

    @abstractmethod
    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return all tokens of each text."""

    @abstractmethod
    def decode(self, tokens: list[int]) -> str:
        """Return a text that stands for the tokens."""

    @abstractmethod
    def encode_pairs(self, pairs: list[Pair]) -> PairTokens:
        """Return each pair as one row within the limit. The longer of its texts is cut first."""

    @abstractmethod
    def encode_instructions(self, instructions: list[Instruction]) -> list[MarkedTokens]:
        """Return all tokens of each prompt, and after them those of its answer and one that ends it, which count."""

    @abstractmethod
    def encode_chat(self, chat: Chat) -> MarkedTokens:
        """Return all tokens of a chat, of which the assistant's count."""

    def cut(self, tokens: list[int]) -> list[int]:
        """Return a text's tokens within the limit."""
        return self.framing.cut(tokens)


class SplittingTokenizer(Tokenizer):
    """Splits a text by one of `SPLITTERS`, and looks each piece up in a vocabulary."""

    def __init__(self, name: str, vocabulary: list[str], framing: Framing) -> None:
        self.framing = framing
        self.encoding = {"vocabulary": vocabulary, "tokens": len(vocabulary)}
        self._name = name
        self._vocabulary = vocabulary
        self._numbers = {token: number for number, token in enumerate(vocabulary)}

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [self._numbered(text) for text in texts]

    def decode(self, tokens: list[int]) -> str:
        return " ".join(self._vocabulary[token] for token in tokens)

    def encode_pairs(self, pairs: list[Pair]) -> PairTokens:
        split = SPLITTERS[self._name]
        rows = [self._numbered(pair) for pair in pairs]
        is_cut = sum(map(len, rows)) < sum(len(split(pair.first)) + 1 + len(split(pair.second)) for pair in pairs)
        return PairTokens(rows, None, is_cut)

    def encode_instructions(self, instructions: list[Instruction]) -> list[MarkedTokens]:
        split = SPLITTERS[self._name]
        return [MarkedTokens.counting_from(len(split(one.prompt)), self._numbered(one)) for one in instructions]

    def encode_chat(self, chat: Chat) -> MarkedTokens:
        raise BadInput(f"data.messages needs a chat template, and {self._name} has none. {FOR_CHATS}")

    def _numbered(self, text: Text) -> list[int]:
        return [self._numbers.get(token, UNKNOWN) for token in _pieces(self._name, text, self.framing)]


def _pieces(name: str, text: Text, framing: Framing) -> list[str]:
    split = SPLITTERS[name]
    if isinstance(text, str):
        return [*split(text), END] if framing.packs else split(text)
    if isinstance(text, Instruction):
        return [*split(text.prompt), *split(text.answer), END]
    if isinstance(text, Chat):
        return []
    first = split(text.first)
    second = split(text.second)
    if framing.limit:
        room = framing.limit - 1
        first = first[: max(room - len(second), room - room // 2)]
        second = second[: room - len(first)]
    return [*first, END, *second]


def count_tokens(name: str, texts: Iterable[Text], framing: Framing) -> Counter[str]:
    """Count the pieces that one of `SPLITTERS` makes of the texts, without those that are cut off."""
    counts = Counter[str]()
    for text in texts:
        counts.update(framing.cut(_pieces(name, text, framing)))
    return counts
