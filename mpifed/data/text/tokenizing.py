"""From text to tokens: by characters, by words or by a Hugging Face tokenizer."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from mpifed.data.leaks.identity import of_texts
from mpifed.data.recipe import Recipe
from mpifed.data.samples import UNLABELLED, Samples, Source, as_fields, padded_rows
from mpifed.data.splits import TRAIN
from mpifed.data.text.hub_tokenizer import HubTokenizer
from mpifed.data.text.spellings import TextSamples, spellings
from mpifed.data.text.vocabulary import MOST_WORDS, UNKNOWN, commonest
from mpifed.errors import BadInput
from mpifed.ragged import Array

_LONGEST = 4096
_WORD = re.compile(r"\w+(?:['\N{RIGHT SINGLE QUOTATION MARK}]\w+)*|[^\w\s]")
SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "characters": list,
    "words": lambda text: _WORD.findall(text.casefold()),
}


def tokenized(source: Source, recipe: Recipe, vocabulary: list[str] | None = None) -> Source:
    """Samples that hold no text pass as they are. Without `vocabulary`, the training split gives it."""

    def read() -> Iterator[Samples]:
        texts = []
        for samples in source.read():
            if samples.usual_tokenizer or (recipe.tokenizer and samples.x.dtype.kind == "U" and samples.x.ndim == 1):
                texts.append(samples)
            elif recipe.tokenizer and not recipe.is_for_transformers and len(samples.y):
                raise BadInput(
                    f"data.tokenizer is set, but {samples.origin} holds no text. Set data.text, or remove it."
                )
            else:
                yield samples
        if texts:
            tokenizer = _Tokenizer(recipe, texts, vocabulary)
            spelling = spellings([text for samples in texts for text in samples.x.tolist()])
            for samples, end in zip(texts, accumulate(len(samples.y) for samples in texts), strict=True):
                yield tokenizer.encoded(samples, None if spelling is None else spelling[end - len(samples.y) : end])

    return dataclasses.replace(source, read=read)


class _Tokenizer:
    def __init__(self, recipe: Recipe, portions: Sequence[Samples], vocabulary: list[str] | None) -> None:
        self._name, self._predicts = recipe.tokenizer or portions[0].usual_tokenizer, recipe.task == "tokens"
        self._limit: int | None = getattr(recipe.data, "max_length", None)
        if not self._predicts and not portions[0].has_labels:
            raise BadInput(f'{portions[0].origin} has text without labels. Set model.task = "tokens".')
        # The next character follows a text's end, so that is the part to keep.
        self._goes_on = any(samples.label_goes_on for samples in portions)
        self._hub = None if self._name in SPLITTERS else HubTokenizer(self._name)
        if self._hub:
            self._limit = self._limit or (self._hub.longest if self._hub.longest <= _LONGEST else None)
            self._encoding: dict[str, Any] = {"tokens": self._hub.size}
        else:
            # With a hold-out, the samples that are left choose among all of them later.
            most = None if recipe.defers_vocabulary else MOST_WORDS
            vocabulary = vocabulary or commonest(self._training_counts(portions), most)
            self._numbers = {token: number for number, token in enumerate(vocabulary)}
            self._encoding = {"vocabulary": vocabulary, "tokens": len(vocabulary)}
        self._encoding |= {"tokenizer": self._name, "predicts_next": self._predicts}

    def encoded(self, samples: Samples, spelling: Array | None) -> TextSamples:
        contents = of_texts(unicodedata.normalize("NFC", text) for text in samples.x.tolist())
        whole = self._rows(self._texts(samples)) if len(samples.y) else []
        rows = [self._cut(row) for row in whole]
        lengths = np.array([len(row) for row in rows], np.int64)
        if lengths.max(initial=0) > (self._limit or _LONGEST):
            raise samples.error(int(lengths.argmax()), f"the text has {lengths.max():,} tokens. Set data.max_length.")
        notes = list(samples.notes)
        if lengths.sum() < sum(map(len, whole)):
            notes.append(f"Texts are cut {'to their last' if self._goes_on else 'after'} {self._limit} tokens.")
        if self._predicts:
            if short := int((lengths < 2).sum()):
                notes.append(
                    f"{samples.origin}: {short:,} texts are left out, as they have no second token to predict."
                )
            samples, rows = samples.only(lengths > 1), [row for row in rows if len(row) > 1]
            samples = dataclasses.replace(samples, y=padded_rows([row[1:] for row in rows], UNLABELLED))
            rows = [row[:-1] for row in rows]
            contents, spelling = contents[lengths > 1], None if spelling is None else spelling[lengths > 1]
        x = padded_rows(rows, 0).astype(np.int32)
        if self._hub:
            x = as_fields({"input_ids": x, "attention_mask": padded_rows([[1] * len(row) for row in rows], 0)})
        samples = dataclasses.replace(samples, x=x, may_pad=True, is_padded=True, encoding=self._encoding, notes=notes)
        return TextSamples(**vars(samples), contents=contents, spelling=spelling)

    def _texts(self, samples: Samples) -> list[str]:
        texts = samples.x + samples.y if self._predicts and samples.label_goes_on else samples.x
        return [unicodedata.normalize("NFC", text) for text in texts.tolist()]

    def _rows(self, texts: list[str]) -> list[list[int]]:
        if self._hub:
            return self._hub.encode(texts, ends=self._predicts and not self._goes_on)
        split = SPLITTERS[self._name]
        return [[self._numbers.get(token, UNKNOWN) for token in split(text)] for text in texts]

    def _cut(self, row: list[Any]) -> list[Any]:
        if not self._limit or len(row) <= self._limit:
            return row
        if self._hub:
            return self._hub.cut(row, self._limit, keeps_end=self._goes_on, ends=self._predicts)
        return row[-self._limit :] if self._goes_on else row[: self._limit]

    def _training_counts(self, portions: Sequence[Samples]) -> Counter[str]:
        split, counts = SPLITTERS[self._name], Counter[str]()
        for samples in portions:
            for text in self._texts(samples.only(np.broadcast_to(samples.part == TRAIN, len(samples.y)))):
                counts.update(self._cut(split(text)))
        return counts
