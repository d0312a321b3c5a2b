"""From text to tokens: by characters, by words or by a Hugging Face tokenizer."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mpifed.data.labels import UNLABELLED
from mpifed.data.samples import Samples, Source, as_fields, padded_rows
from mpifed.data.splits import TRAIN
from mpifed.errors import BadInput
from mpifed.experiment.schema import Experiment
from mpifed.files import hub

_SPECIAL = ("<padding>", "<unknown>")
_MOST_WORDS, _LONGEST = 50_000, 4096
_WORD = re.compile(r"\w+(?:['\N{RIGHT SINGLE QUOTATION MARK}]\w+)*|[^\w\s]")
_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "characters": list,
    "words": lambda text: _WORD.findall(text.casefold()),
}
_Encode = Callable[[list[str]], list[list[int]]]


def tokenized(source: Source, experiment: Experiment, vocabulary: list[str] | None = None) -> Source:
    """Samples that hold no text pass as they are. Without `vocabulary`, the training samples give it."""

    def read() -> Iterator[Samples]:
        texts = []
        for samples in source.read():
            if samples.usual_tokenizer or (
                experiment.tokenizer and samples.x.dtype.kind == "U" and samples.x.ndim == 1
            ):
                texts.append(samples)
            elif experiment.tokenizer and experiment.model.kind != "huggingface" and len(samples.y):
                raise BadInput(
                    f"data.tokenizer is set, but {samples.origin} holds no text. Set data.text, or remove it."
                )
            else:
                yield samples
        if texts:
            yield from _Tokenizer(experiment, texts).encoded(vocabulary)

    return dataclasses.replace(source, read=read)


class _Tokenizer:
    def __init__(self, experiment: Experiment, portions: Sequence[Samples]) -> None:
        self._name, self._predicts = experiment.tokenizer or portions[0].usual_tokenizer, experiment.task == "tokens"
        self._portions, self._limit = portions, getattr(experiment.data, "max_length", None)
        if not self._predicts and not portions[0].has_labels:
            raise BadInput(f'{portions[0].origin} has text without labels. Set model.task = "tokens".')

    def encoded(self, vocabulary: list[str] | None) -> Iterator[Samples]:
        encode, encoding = (
            self._by_vocabulary(vocabulary or self._commonest()) if self._name in _SPLITTERS else self._by_hub()
        )
        encoding |= {"tokenizer": self._name, "predicts_next": self._predicts}
        for samples in self._portions:
            rows = encode(self._texts(samples)) if len(samples.y) else []
            lengths = np.array([len(row) for row in rows], np.int64)
            if lengths.max(initial=0) > (self._limit or _LONGEST):
                raise samples.error(
                    int(lengths.argmax()), f"the text has {lengths.max():,} tokens. Set data.max_length."
                )
            notes = [f"Texts are cut after {self._limit} tokens."] * bool((lengths == self._limit).any())
            if self._predicts:  # a text of one token has nothing to predict
                samples, rows = samples.only(lengths > 1), [row for row in rows if len(row) > 1]
                samples = dataclasses.replace(samples, y=padded_rows([row[1:] for row in rows], UNLABELLED))
                rows = [row[:-1] for row in rows]
            x = padded_rows(rows, 0).astype(np.int32)
            if self._name not in _SPLITTERS:
                x = as_fields({"input_ids": x, "attention_mask": padded_rows([[1] * len(row) for row in rows], 0)})
            yield dataclasses.replace(
                samples, x=x, may_pad=True, is_padded=True, encoding=encoding, notes=[*samples.notes, *notes]
            )

    def _texts(self, samples: Samples) -> list[str]:
        texts = samples.x + samples.y if self._predicts and samples.label_goes_on else samples.x
        return [unicodedata.normalize("NFC", text) for text in texts.tolist()]

    def _commonest(self) -> list[str]:
        split, counts = _SPLITTERS[self._name], Counter[str]()
        for samples in self._portions:
            for text in self._texts(samples.only(np.broadcast_to(samples.part == TRAIN, len(samples.y)))):
                counts.update(split(text)[: self._limit])
        return [*_SPECIAL, *sorted(sorted(counts, key=lambda token: (-counts[token], token))[:_MOST_WORDS])]

    def _by_vocabulary(self, vocabulary: list[str]) -> tuple[_Encode, dict[str, Any]]:
        split, numbers = _SPLITTERS[self._name], {token: number for number, token in enumerate(vocabulary)}

        def encode(texts: list[str]) -> list[list[int]]:
            return [[numbers.get(token, 1) for token in split(text)[: self._limit]] for text in texts]

        return encode, {"vocabulary": vocabulary, "tokens": len(vocabulary)}

    def _by_hub(self) -> tuple[_Encode, dict[str, Any]]:
        tokenizer = hub.load("AutoTokenizer", self._name)
        self._limit = self._limit or (tokenizer.model_max_length if tokenizer.model_max_length <= _LONGEST else None)

        def encode(texts: list[str]) -> list[list[int]]:
            return list(tokenizer(texts, truncation=bool(self._limit), max_length=self._limit)["input_ids"])

        return encode, {"tokens": len(tokenizer)}
