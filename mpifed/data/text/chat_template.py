"""Laying a chat out by its tokenizer's template, and finding the assistant's tokens in the result."""

import contextlib
import re
from datetime import date
from itertools import groupby
from typing import Any

from mpifed.data.text.layouts import FOR_CHATS, MarkedTokens, Turn, is_taught
from mpifed.errors import BadInput

_Span = tuple[int, int]
"""The first character of a stretch of text, and the one after its last."""

_GENERATION_MARKER = re.compile(r"\{%-?\s*generation\s*-?%\}")
_PLACEHOLDER = "mpifedplaceholder"
_FIXED_DAY = {"strftime_now": date(2024, 7, 26).strftime}
"""Some templates write today's date, which would make other data of the same file tomorrow."""


class ChatTemplate:
    """A tokenizer's template. If it has no `{% generation %}` markers, the turns are found by laying out variants."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        if not tokenizer.chat_template:
            raise BadInput(f"data.messages needs a chat template, and {name} has none. {FOR_CHATS}")
        self._tokenizer = tokenizer
        self._has_markers = bool(_GENERATION_MARKER.search(tokenizer.get_chat_template()))
        self._stop = self._find_stop()

    def marked_tokens(self, turns: list[Turn]) -> MarkedTokens:
        """Return the chat's tokens. Each of the assistant's turns counts, with the token that ends it."""
        ids, counts = self._by_markers(turns) if self._has_markers else self._by_spans(turns)
        if self._stop is not None:
            return MarkedTokens(ids, self._through_stops(ids, counts))
        eos = self._tokenizer.eos_token_id
        if eos is not None and is_taught(turns[-1]):  # Without it, a tuned model would never stop.
            return MarkedTokens([*ids, eos], [*counts, True])
        return MarkedTokens(ids, counts)

    def _by_markers(self, turns: list[Turn]) -> MarkedTokens:
        encoded = self._tokenizer.apply_chat_template(
            turns, tokenize=True, return_dict=True, return_assistant_tokens_mask=True, **_FIXED_DAY
        )
        counts = list(map(bool, encoded["assistant_masks"]))
        if any(turn["role"] == "assistant" and not is_taught(turn) for turn in turns):
            counts = list(map(all, zip(counts, self._by_spans(turns).counts, strict=True)))
        return MarkedTokens(encoded["input_ids"], counts)

    def _by_spans(self, turns: list[Turn]) -> MarkedTokens:
        text = self._text(turns)
        places = [place for place, turn in enumerate(turns) if is_taught(turn)]
        spans = [self._added_span(turns, place, text) or self._content_span(turns, place, text) for place in places]
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        counts = [
            any(start < token_end and token_start < end for start, end in spans)
            for token_start, token_end in encoded["offset_mapping"]
        ]
        return MarkedTokens(encoded["input_ids"], counts)

    def _added_span(self, turns: list[Turn], place: int, text: str) -> _Span | None:
        """Return what a turn adds to the prompt for it, unless the template lays out earlier turns differently then."""
        with contextlib.suppress(Exception):  # A template may refuse a chat's beginning.
            prompt = self._text(turns[:place], add_generation_prompt=True)
            answered = self._text(turns[: place + 1])
            has_header = prompt != self._text(turns[:place])
            if has_header and answered.startswith(prompt) and text.startswith(answered):
                return len(prompt), len(answered)
        return None

    def _content_span(self, turns: list[Turn], place: int, text: str) -> _Span:
        """Return the stretch of the text that changes with a turn's content."""
        turn = turns[place]
        variant = [*turns[:place], turn | {"content": _PLACEHOLDER}, *turns[place + 1 :]]
        before, placeholder, after = self._text(variant).partition(_PLACEHOLDER)
        if "tool_calls" in turn or not (placeholder and text.startswith(before) and text.endswith(after)):
            raise ValueError("the assistant's turns cannot be told apart without {% generation %} markers")
        return len(before), len(text) - len(after)

    def _find_stop(self) -> int | None:
        """Return the special token with which the template ends the assistant's turn, if it has one."""
        tokenizer = self._tokenizer
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        special.discard(tokenizer.unk_token_id)
        try:
            text = self._text([{"role": "user", "content": "a"}, {"role": "assistant", "content": _PLACEHOLDER}])
        except Exception:  # It asks more of a chat, such as a system message.
            return int(tokenizer.eos_token_id)
        after = tokenizer(text.rpartition(_PLACEHOLDER)[2], add_special_tokens=False)["input_ids"]
        stops = [token for token in after if token in special or token == tokenizer.eos_token_id]
        return int(stops[0]) if stops else None

    def _through_stops(self, ids: list[int], counts: list[bool]) -> list[bool]:
        """Extend each stretch that counts to the stop, if only blanks lie between them."""
        extended = list(counts)
        end = 0
        for is_counted, stretch in groupby(counts):
            start = end
            end += len(list(stretch))
            if not is_counted or self._stop in ids[start:end] or self._stop not in ids[end:]:
                continue
            stop = end + [token == self._stop for token in ids[end:]].index(True)
            if not self._tokenizer.decode(ids[end:stop]).strip():
                extended[end : stop + 1] = [True] * (stop + 1 - end)
        return extended

    def _text(self, turns: list[Turn], **options: bool) -> str:
        return str(self._tokenizer.apply_chat_template(turns, tokenize=False, **options, **_FIXED_DAY))
