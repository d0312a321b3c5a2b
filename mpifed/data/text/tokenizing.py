"""Turning the texts of a source into tokens and, for a language model, into next-token targets."""

import contextlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpifed.data.arrays import as_fields, padded_rows
from mpifed.data.leaks.identity import hash_texts
from mpifed.data.recipe import Recipe
from mpifed.data.samples import UNLABELLED, Samples, Source
from mpifed.data.splits import TRAIN
from mpifed.data.text.byte_rows import byte_rows
from mpifed.data.text.hub_tokenizer import HubTokenizer, digest_of_rules
from mpifed.data.text.tokenizer import MAX_TOKENS, SPLITTERS, Framing, SplittingTokenizer, Tokenizer, count_tokens
from mpifed.data.text.vocabulary import MAX_VOCABULARY, commonest
from mpifed.errors import BadInput
from mpifed.ragged import Array


def tokenized(source: Source, recipe: Recipe) -> Source:
    """Return the source with tokens in place of its texts. Samples that hold no text pass as they are."""

    def read() -> Iterator[Samples]:
        text_portions = []  # They wait, since the vocabulary comes from all of them.
        for samples in source.read():
            if _are_texts(samples, recipe):
                text_portions.append(samples)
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
    encoding = tokenizer.encoding | {"tokenizer": name, "predicts_next": tokenizer.framing.predicts_next}
    all_bytes = byte_rows([text for samples in portions for text in samples.x.tolist()])
    first = 0
    for samples in portions:
        end = first + len(samples.y)
        described = replace(
            samples,
            encoding=encoding,
            text_hashes=hash_texts(_normalized(samples.x)),
            text_bytes=None if all_bytes is None else all_bytes[first:end],
        )
        yield _tokenize(described, tokenizer)
        first = end


def _make_tokenizer(name: str, portions: Sequence[Samples], recipe: Recipe) -> Tokenizer:
    framing = Framing(
        predicts_next=recipe.task == "tokens",
        keeps_end=any(samples.label_is_next_character for samples in portions),
        limit=recipe.data.token_limit,
    )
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
    lengths = np.array([len(row) for row in rows], np.int64)
    if lengths.max(initial=0) > (framing.limit or MAX_TOKENS):
        raise samples.error(int(lengths.argmax()), f"the text has {lengths.max():,} tokens. Set data.max_length.")
    if lengths.sum() < sum(map(len, whole_rows)):
        where = "to their last" if framing.keeps_end else "after"
        samples = samples.with_notes([f"Texts are cut {where} {framing.limit} tokens."])
    if framing.predicts_next:
        samples, rows = _with_next_token_targets(samples, rows)

    x = padded_rows(rows, 0).astype(np.int32)
    if tokenizer.needs_attention_mask:
        mask = padded_rows([[1] * len(row) for row in rows], 0)
        x = as_fields({"input_ids": x, "attention_mask": mask})
    return replace(samples, x=x, may_pad=True, is_padded=True)


def _with_next_token_targets(samples: Samples, rows: list[list[int]]) -> tuple[Samples, list[list[int]]]:
    """Return the samples with each token's successor as its label, and the rows without their last token."""
    has_target = np.array([len(row) > 1 for row in rows], bool)
    if too_short := int((~has_target).sum()):
        note = f"{samples.origin}: {too_short:,} texts are left out, as they have no second token to predict."
        samples = samples.with_notes([note])
    rows = [row for row in rows if len(row) > 1]
    targets = padded_rows([row[1:] for row in rows], UNLABELLED)
    return replace(samples.select(has_target), y=targets), [row[:-1] for row in rows]


def _training_texts(portions: Sequence[Samples], framing: Framing) -> Iterator[str]:
    for samples in portions:
        is_training = np.broadcast_to(samples.split == TRAIN, len(samples.y))
        yield from _texts(samples.select(is_training), framing)


def _texts(samples: Samples, framing: Framing) -> list[str]:
    """Return the texts to tokenize. For a language model, a label that is the next character is part of its text."""
    includes_label = framing.predicts_next and samples.label_is_next_character
    return _normalized(samples.x + samples.y if includes_label else samples.x)


def _normalized(texts: Array) -> list[str]:
    return [unicodedata.normalize("NFC", text) for text in texts.tolist()]
