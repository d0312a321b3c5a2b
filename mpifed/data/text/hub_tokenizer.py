"""Texts as a Hugging Face tokenizer's ids, with each special token once."""

import hashlib
import json
import re
from typing import Any

from mpifed import hub


class HubTokenizer:
    def __init__(self, name: str) -> None:
        self._tokenizer = tokenizer = hub.load_tokenizer(name)
        self.size: int = len(tokenizer)
        self.longest: int = tokenizer.model_max_length
        marked = tokenizer("a", return_special_tokens_mask=True)
        is_added, ids = marked["special_tokens_mask"], marked["input_ids"]
        self._opening = ids[:1] if is_added[0] else []
        self._closing = ids[-1:] if is_added[-1] else []

    def digest(self) -> str:
        """Of all that decides a text's ids."""
        tokenizer = self._tokenizer
        backend: Any = getattr(tokenizer, "backend_tokenizer", None)
        rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
        return hashlib.sha256(json.dumps([rules, tokenizer.eos_token_id, self.longest]).encode()).hexdigest()

    def encode(self, texts: list[str], ends: bool) -> list[list[int]]:
        """With `ends`, each has the token that teaches a language model to stop."""
        eos = self._tokenizer.eos_token
        if ends and eos:
            # A chat template leaves a line break after its own.
            texts = [re.sub(rf"(?<={re.escape(eos)})\s+\Z", "", text) for text in texts]
        rows = [self._without_doubles(row) for row in self._tokenizer(texts, truncation=False)["input_ids"]]
        for row, text in zip(rows, texts, strict=True) if ends and eos else ():
            if text.strip() and row[-1:] != [self._tokenizer.eos_token_id]:
                row.append(self._tokenizer.eos_token_id)
        return rows

    def cut(self, row: list[int], limit: int, keeps_end: bool, ends: bool) -> list[int]:
        """It keeps what the tokenizer adds. But a text that is cut short does not end there, so it has no EOS."""
        if keeps_end:
            return self._opening + row[len(self._opening) - limit :]
        return row[:limit] if ends else row[: limit - len(self._closing)] + self._closing

    def _without_doubles(self, row: list[int]) -> list[int]:
        """Templated text has them already when the tokenizer adds its own."""
        if self._opening and row[:2] == 2 * self._opening:
            row = row[1:]
        if self._closing and row[-2:] == 2 * self._closing:
            row = row[:-1]
        return row
