"""Turning the texts of a source into tokens and, for a language model, into next-token targets."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.arrays import padded_rows
from mpifed.data.leaks.identity import hash_texts
from mpifed.data.leaks.recutting import RUNNING_TEXT, describe_running_text
from mpifed.data.recipe import Recipe
from mpifed.data.samples import UNLABELLED, Samples, Source
from mpifed.data.splits import TRAIN
from mpifed.data.text.answers import with_answers_as_targets
from mpifed.data.text.byte_rows import byte_rows
from mpifed.data.text.continuations import as_pieces
from mpifed.data.text.hub_tokenizer import HubTokenizer, digest_of_rules
from mpifed.data.text.inputs import refuse_long_rows, with_token_inputs
from mpifed.data.text.layouts import Chat, Instruction, Pair, content_of, normalized
from mpifed.data.text.tokenizer import MAX_TOKENS, SPLITTERS, Framing, SplittingTokenizer, Tokenizer, count_tokens
from mpifed.data.text.vocabulary import MAX_VOCABULARY, commonest
from mpifed.errors import BadInput


def tokenized(source: Source, recipe: Recipe) -> Source:
    """Return the source with tokens in place of its texts. Samples that hold no text pass as they are."""

    def read() -> Iterator[Samples]:
        text_portions = []  # They wait, since the vocabulary comes from all of them.
        for samples in source.read():
            if _are_texts(samples, recipe):
                text_portions.append(samples)
            elif recipe.data.packs and len(samples.y):
                raise BadInput(f"data.pack joins texts, but {samples.origin} holds none. Set data.text, or remove it.")
            elif recipe.tokenizer and not recipe.is_for_transformers and len(samples.y):
                raise BadInput(
                    f"data.tokenizer is set, but {samples.origin} holds no text. Set data.text, or remove it."
                )
            else:
                yield samples
        if text_portions:
            yield from _tokenize_all(text_portions, recipe)

    files = list(source.files)
    if recipe.tokenizer and Path(recipe.tokenizer).is_dir():
        files += sorted(Path(recipe.tokenizer).glob("*.json"))
    return replace(source, read=read, files=files)


def tokenizer_digest(recipe: Recipe) -> str | None:
    """Return a digest of a Hugging Face tokenizer for the cache's key, as its name may come to stand for another."""
    if recipe.tokenizer and recipe.tokenizer not in SPLITTERS and recipe.data.may_hold_text:
        with contextlib.suppress(BadInput):  # If it is needed, the conversion says so.
            return digest_of_rules(recipe.tokenizer)
    return None


def _are_texts(samples: Samples, recipe: Recipe) -> bool:
    are_strings = samples.x.dtype.kind == "U" and samples.x.ndim == 1
    return bool(samples.usual_tokenizer or (recipe.tokenizer and are_strings))


def _tokenize_all(portions: Sequence[Samples], recipe: Recipe) -> Iterator[Samples]:
    name = recipe.tokenizer or portions[0].usual_tokenizer
    tokenizer = _make_tokenizer(name, portions, recipe)
    layout = next((type(text) for samples in portions for text in samples.x[:1].tolist()), str)
    encoding = tokenizer.encoding | {"tokenizer": name, "predicts_next": tokenizer.framing.predicts_next}
    if recipe.data.text_unit:
        training_texts = _training_texts(portions, tokenizer.framing)
        encoding[RUNNING_TEXT] = describe_running_text(training_texts, recipe.data, name)

    if layout in (Instruction, Chat):
        yield from with_answers_as_targets(_described(portions, encoding | {"has_answers": True}), tokenizer)
    elif recipe.data.packs:
        for samples in _described(portions, encoding | {"packed": True}):
            yield _in_pieces(samples, tokenizer, pieces_are_samples=recipe.data.text_unit == "row")
    else:
        for samples in _described(portions, encoding):
            yield _tokenize_pairs(samples, tokenizer) if layout is Pair else _tokenize(samples, tokenizer)


def _described(portions: Sequence[Samples], encoding: dict[str, Any]) -> Iterator[Samples]:
    """Yield the portions with the encoding, and with what tells their texts apart whatever their tokens are."""
    all_bytes = byte_rows([content_of(text) for samples in portions for text in samples.x.tolist()])
    first = 0
    for samples in portions:
        end = first + len(samples.y)
        yield replace(
            samples,
            encoding=encoding,
            text_hashes=hash_texts(normalized(content_of(text)) for text in samples.x.tolist()),
            text_bytes=None if all_bytes is None else all_bytes[first:end],
        )
        first = end


def _make_tokenizer(name: str, portions: Sequence[Samples], recipe: Recipe) -> Tokenizer:
    framing = Framing(
        predicts_next=recipe.task == "tokens",
        keeps_end=any(samples.label_is_next_character for samples in portions),
        limit=recipe.data.token_limit,
        packs=recipe.data.packs,
    )
    if framing.packs and framing.keeps_end:
        raise BadInput(f"{portions[0].origin} holds overlapping windows, which data.pack cannot join. Remove it.")
    if not framing.predicts_next and not portions[0].has_labels:
        raise BadInput(f'{portions[0].origin} has text without labels. Set model.task = "tokens".')
    if name not in SPLITTERS:
        return HubTokenizer(name, framing)
    if recipe.learned and recipe.learned.vocabulary:
        return SplittingTokenizer(name, recipe.learned.vocabulary, framing)
    counts = count_tokens(name, _training_texts(portions, framing), framing)
    most = None if recipe.defers_vocabulary else MAX_VOCABULARY
    return SplittingTokenizer(name, commonest(counts, most), framing)


def _tokenize(samples: Samples, tokenizer: Tokenizer) -> Samples:
    framing = tokenizer.framing
    whole_rows = tokenizer.encode(_texts(samples, framing)) if len(samples.y) else []
    rows = [tokenizer.cut(row) for row in whole_rows]
    refuse_long_rows(samples, rows, framing.limit)
    if sum(map(len, rows)) < sum(map(len, whole_rows)):
        where = "to their last" if framing.keeps_end else "after"
        samples = samples.with_notes([f"Texts are cut {where} {framing.limit} tokens."])
    if framing.predicts_next:
        samples, rows = _with_next_token_targets(samples, rows)
    return with_token_inputs(samples, rows, tokenizer.needs_attention_mask)


def _tokenize_pairs(samples: Samples, tokenizer: Tokenizer) -> Samples:
    if not len(samples.y):
        return samples
    tokens = tokenizer.encode_pairs(samples.x.tolist())
    limit = tokenizer.framing.limit
    refuse_long_rows(samples, tokens.ids, limit)
    if tokens.is_cut:
        samples = samples.with_notes([f"Pairs are cut to {limit} tokens, the longer text first."])
    return with_token_inputs(samples, tokens.ids, tokenizer.needs_attention_mask, tokens.type_ids)


def _in_pieces(samples: Samples, tokenizer: Tokenizer, pieces_are_samples: bool) -> Samples:
    """Return all tokens of the texts, in pieces for `data.packing` to join once it is known whose they are."""
    is_blank = np.array([not text.strip() for text in samples.x.tolist()], bool)
    if is_blank.any():
        samples = samples.select(~is_blank)
        samples = samples.with_notes([f"{samples.origin}: {is_blank.sum():,} empty texts are left out."])
    rows = tokenizer.encode(_texts(samples, tokenizer.framing)) if len(samples.y) else []
    samples, pieces = as_pieces(samples, rows, tokenizer.framing.limit or MAX_TOKENS, pieces_are_samples)
    if pieces_are_samples:
        samples = replace(samples, text_hashes=hash_texts(map(tokenizer.decode, pieces)))
    return with_token_inputs(samples, pieces, tokenizer.needs_attention_mask)


def _with_next_token_targets(samples: Samples, rows: list[list[int]]) -> tuple[Samples, list[list[int]]]:
    """Return the samples with each token's successor as its label, and the rows without their last token."""
    has_target = np.array([len(row) > 1 for row in rows], bool)
    if too_short := int((~has_target).sum()):
        note = f"{samples.origin}: {too_short:,} texts are left out, as they have no second token to predict."
        samples = samples.with_notes([note])
    rows = [row for row in rows if len(row) > 1]
    targets = padded_rows([row[1:] for row in rows], UNLABELLED)
    return replace(samples.select(has_target), y=targets), [row[:-1] for row in rows]


def _training_texts(portions: Sequence[Samples], framing: Framing) -> Iterator[Any]:
    for samples in portions:
        is_training = np.broadcast_to(samples.split == TRAIN, len(samples.y))
        yield from _texts(samples.select(is_training), framing)


def _texts(samples: Samples, framing: Framing) -> list[Any]:
    """Return the texts to tokenize. For a language model, a label that is the next character is part of its text."""
    includes_label = framing.predicts_next and samples.label_is_next_character
    texts = samples.x + samples.y if includes_label else samples.x
    return [normalized(text) if isinstance(text, str) else text for text in texts.tolist()]
