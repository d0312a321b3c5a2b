"""Texts as a Hugging Face tokenizer's ids, with each special token once."""

import hashlib
import json
import re
from dataclasses import replace
from functools import cached_property

from mpifed import hub
from mpifed.data.text.chat_template import ChatTemplate
from mpifed.data.text.layouts import Chat, Instruction, MarkedTokens, Pair, PairTokens
from mpifed.data.text.tokenizer import MAX_TOKENS, Framing, Tokenizer
from mpifed.errors import BadInput


class HubTokenizer(Tokenizer):
    """A tokenizer of transformers, by its name or its folder."""

    needs_attention_mask = True

    def __init__(self, name: str, framing: Framing) -> None:
        self._name = name
        self._tokenizer = hub.load_tokenizer(name)
        self.encoding = {"tokens": len(self._tokenizer)}
        own_limit = self._tokenizer.model_max_length  # It is huge if the tokenizer has none.
        if not framing.limit and own_limit <= MAX_TOKENS:
            framing = replace(framing, limit=own_limit)
        self.framing = framing

        # The tokens that it puts before and after every text: one or none of each.
        probe = self._tokenizer("a", return_special_tokens_mask=True)
        is_added = probe["special_tokens_mask"]
        self._opening: list[int] = probe["input_ids"][:1] if is_added[0] else []
        self._closing: list[int] = probe["input_ids"][-1:] if is_added[-1] else []

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return each text's ids. A whole text for a language model ends with the token that teaches it to stop."""
        eos = self._tokenizer.eos_token
        teaches_to_stop = self.framing.predicts_next and not self.framing.keeps_end
        if not (teaches_to_stop and eos):
            return self._ids(texts)
        # A chat template leaves a line break after its own EOS.
        texts = [re.sub(rf"(?<={re.escape(eos)})\s+\Z", "", text) for text in texts]
        rows = self._ids(texts)
        eos_id = self._tokenizer.eos_token_id
        for row, text in zip(rows, texts, strict=True):
            if text.strip() and row[-1:] != [eos_id]:
                row.append(eos_id)
        return rows

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def encode_pairs(self, pairs: list[Pair]) -> PairTokens:
        texts = ([pair.first for pair in pairs], [pair.second for pair in pairs])
        limit = self.framing.limit
        encoded = self._tokenizer(*texts, truncation=False)
        is_cut = limit is not None and max(map(len, encoded["input_ids"])) > limit
        if is_cut:
            encoded = self._tokenizer(*texts, truncation="longest_first", max_length=limit)
        return PairTokens(encoded["input_ids"], encoded.get("token_type_ids"), is_cut)

    def encode_instructions(self, instructions: list[Instruction]) -> list[MarkedTokens]:
        eos = self._tokenizer.eos_token_id
        end = self._closing if eos is None else [eos]
        if not end:
            raise BadInput(f"{self._name} has no EOS token, so no answer could end. Name another data.tokenizer.")
        prompts = self._plain_ids([instruction.prompt for instruction in instructions])
        answers = self._plain_ids([instruction.answer for instruction in instructions])
        marked = []
        for prompt, answer in zip(prompts, answers, strict=True):
            opening = [] if prompt[:1] == self._opening else self._opening
            closing = [] if answer[-1:] == end else end
            marked.append(MarkedTokens.counting_from(len(opening + prompt), opening + prompt + answer + closing))
        return marked

    def encode_chat(self, chat: Chat) -> MarkedTokens:
        return self._chat_template.marked_tokens(chat.turns)

    def cut(self, tokens: list[int]) -> list[int]:
        """Keep what the tokenizer adds. But a text that is cut short does not end there, so it has no EOS."""
        limit = self.framing.limit
        if not limit or len(tokens) <= limit:
            return tokens
        if self.framing.keeps_end:
            return self._opening + tokens[len(self._opening) - limit :]
        if self.framing.predicts_next:
            return tokens[:limit]
        return tokens[: limit - len(self._closing)] + self._closing

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer, self._name)

    def _plain_ids(self, texts: list[str]) -> list[list[int]]:
        return list(self._tokenizer(texts, add_special_tokens=False, truncation=False)["input_ids"])

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return [self._without_doubles(row) for row in self._tokenizer(texts, truncation=False)["input_ids"]]

    def _without_doubles(self, row: list[int]) -> list[int]:
        """Templated text has the special tokens already when the tokenizer adds its own."""
        if self._opening and row[:2] == 2 * self._opening:
            row = row[1:]
        if self._closing and row[-2:] == 2 * self._closing:
            row = row[:-1]
        return row


def digest_of_rules(name: str) -> str:
    """Return a digest of all that decides a text's ids."""
    tokenizer = hub.load_tokenizer(name)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = backend.to_str() if backend else sorted(tokenizer.get_vocab().items())
    described = json.dumps([rules, tokenizer.eos_token_id, tokenizer.model_max_length, tokenizer.chat_template])
    return hashlib.sha256(described.encode()).hexdigest()
