"""What a tokenizer is, and the two that need no library: by characters and by words."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from mpifed.data.text.vocabulary import UNKNOWN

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

    def cut(self, tokens: list[Token]) -> list[Token]:
        if not self.limit:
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

    def cut(self, tokens: list[int]) -> list[int]:
        """Return a text's tokens within the limit."""
        return self.framing.cut(tokens)


class SplittingTokenizer(Tokenizer):
    """Splits a text by one of `SPLITTERS`, and looks each piece up in a vocabulary."""

    def __init__(self, name: str, vocabulary: list[str], framing: Framing) -> None:
        self.framing = framing
        self.encoding = {"vocabulary": vocabulary, "tokens": len(vocabulary)}
        self._split = SPLITTERS[name]
        self._numbers = {token: number for number, token in enumerate(vocabulary)}

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [[self._numbers.get(token, UNKNOWN) for token in self._split(text)] for text in texts]


def count_tokens(name: str, texts: Iterable[str], framing: Framing) -> Counter[str]:
    """Count the pieces that one of `SPLITTERS` makes of the texts, without those that are cut off."""
    counts = Counter[str]()
    for text in texts:
        counts.update(framing.cut(SPLITTERS[name](text)))
    return counts
