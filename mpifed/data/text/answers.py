"""Instructions and chats as next-token samples in which only the answers count."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mpifed.data.arrays import padded_rows
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.text.inputs import refuse_long_rows, with_token_inputs
from mpifed.data.text.layouts import Instruction, MarkedTokens, has_answer
from mpifed.data.text.tokenizer import Tokenizer
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.ragged import Array


class _LeftOut:
    """The samples that are left out for one reason, by their file."""

    def __init__(self) -> None:
        self.count = 0
        self._places: dict[tuple[str, str], list[int]] = defaultdict(list)

    def remove(self, samples: Samples, is_left_out: Array) -> Samples:
        """Return the other samples."""
        removed = samples.select(is_left_out)
        if removed.places is not None and len(removed.places):
            self._places[removed.origin, removed.place_unit] += removed.places.tolist()
            self.count += len(removed.places)
        return samples.select(~is_left_out)

    def messages(self, reason: str, cure: str = "") -> list[str]:
        return [
            f"Left out of {origin}, {reason}: {len(places):,} in all, {unit} {abridged(places, 10)}. {cure}".strip()
            for (origin, unit), places in self._places.items()
        ]


def with_answers_as_targets(portions: Iterable[Samples], tokenizer: Tokenizer) -> Iterator[Samples]:
    """Yield the portions tokenized, and last an empty one that names what was left out or cut."""
    limit = tokenizer.framing.limit
    unanswered = _LeftOut()
    cut_off = _LeftOut()
    kept = 0
    cut_short = 0
    origin = ""
    for portion in portions:
        origin = origin or portion.origin
        samples = unanswered.remove(portion, ~np.array(list(map(has_answer, portion.x.tolist())), bool))
        texts = _marked_tokens(samples, tokenizer)
        refuse_long_rows(samples, [text.ids[:limit] for text in texts], limit)

        # No token comes before the first, so that one is never a target.
        has_target = np.array([any(text.counts[1:limit]) for text in texts], bool)
        samples = cut_off.remove(samples, ~has_target)
        texts = [text for text, is_kept in zip(texts, has_target, strict=True) if is_kept]
        kept += len(texts)
        cut_short += sum(any(text.counts[limit:]) for text in texts) if limit else 0

        samples = replace(samples, y=padded_rows([_targets(text, limit) for text in texts], UNLABELLED))
        yield with_token_inputs(samples, [text.ids[:limit][:-1] for text in texts], tokenizer.needs_attention_mask)

    if cut_off.count and not kept:
        raise BadInput(f"In {origin}, all {cut_off.count:,} answers begin after {limit} tokens. Raise data.max_length.")
    if not kept:
        raise BadInput(f"{origin} has no answers. Fill them in, and in a chat give them the role assistant.")
    notes = unanswered.messages("for want of an answer")
    if cut_short:
        notes.append(f"{cut_short:,} of {kept:,} samples are cut after {limit} tokens, before their last answer ends.")
    warnings = cut_off.messages(f"as the whole answer is cut off after {limit} tokens", "Raise data.max_length.")
    yield Samples(origin, np.zeros(0), np.zeros(0), notes=notes, warnings=warnings)


def _marked_tokens(samples: Samples, tokenizer: Tokenizer) -> list[MarkedTokens]:
    texts = samples.x.tolist()
    if texts and isinstance(texts[0], Instruction):
        return tokenizer.encode_instructions(texts)
    marked = []
    for row, chat in enumerate(texts):
        with blamed_on(samples.about(row, "the chat does not suit the tokenizer's template"), "Fix or remove it."):
            marked.append(tokenizer.encode_chat(chat))
    return marked


def _targets(text: MarkedTokens, limit: int | None) -> Array:
    return np.where(text.counts[1:limit], text.ids[1:limit], UNLABELLED)
