"""Refusing a model that can read its next-token targets off its inputs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mpifed.data.corpus import Corpus
from mpifed.data.federation import Federation
from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput, blamed_on
from mpifed.models.model import Model
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_ROWS_READ = 256
_ROWS_TRIED = 2
_LEAST_AGREEMENT = 0.9
"""Not all, since a row may be joined from several texts, and its padding may be labelled."""
_ROUNDINGS = 256
"""A mixture of experts rounds a token's outputs by the other tokens that its experts get."""


@dataclass(frozen=True)
class _Text:
    """The input whose next token is the target, in some training samples."""

    rows: Array
    columns: slice
    """Its place in a sample."""
    tokens: Array
    """[samples, positions]"""
    is_one_hot: bool

    def aligned(self, targets: Array) -> Array:
        """The targets with one for each token. A model may be given the last target too, and drop it itself."""
        lacking = max(self.tokens.shape[1] - targets.shape[1], 0)
        return np.pad(targets, ((0, 0), (0, lacking)), constant_values=UNLABELLED)[:, : self.tokens.shape[1]]

    @property
    def is_padding(self) -> Array:
        """Padding is a run of the commonest last token at a row's end."""
        values, counts = np.unique(self.tokens[:, -1], return_counts=True)
        is_filler = self.tokens == values[counts.argmax()]
        return np.logical_and.accumulate(is_filler[:, ::-1], axis=1)[:, ::-1]


def has_next_token_targets(federation: Federation) -> bool:
    return any(_predicted_texts(federation, None))


def refuse_looking_ahead(model: Model, federation: Federation, classes: object = None) -> None:
    """`classes` is data.classes, which may have renumbered the targets."""
    for text in _predicted_texts(federation, classes):
        _check_causal(model, federation, text)


def _check_causal(model: Model, federation: Federation, text: _Text) -> None:
    """Change the tokens after a position, and see whether the outputs up to there change."""
    corpus = federation.corpus
    is_real = ~text.is_padding
    counts = text.aligned(corpus.y[text.rows]) != UNLABELLED
    could_peek = counts[:, :-1] & is_real[:, 1:]
    tried = np.argsort(-could_peek.sum(axis=1), kind="stable")[:_ROWS_TRIED]
    vocabulary = np.unique(text.tokens[is_real])
    tokens = text.tokens[tried]
    others = vocabulary[np.searchsorted(vocabulary, tokens, "right") % len(vocabulary)]
    positions = np.arange(tokens.shape[1])

    with _with_gates_open(model):
        usual = _outputs(model, federation, text, tried, tokens)
        for cut in _cuts(np.flatnonzero(could_peek[tried[0]])):
            changed = np.where(is_real[tried] & (positions > cut), others, tokens)
            outputs = _outputs(model, federation, text, tried, changed)
            end = min(cut + 1, usual.shape[1], outputs.shape[1])
            counted = torch.as_tensor(counts[tried, :end])
            if _differ(usual[:, :end][counted], outputs[:, :end][counted]):
                raise BadInput(
                    "The targets are the next tokens, and the model's outputs depend on later tokens, so it would "
                    "read its answers off its input. Choose a causal model in [model]: one with a causal mask, "
                    "recurrent layers of one direction, or convolutions padded on the left."
                )


def _predicted_texts(federation: Federation, classes: object) -> Iterator[_Text]:
    corpus = federation.corpus
    if corpus.task != "tokens":
        return
    train = federation.train.rows
    rows = train[np.linspace(0, len(train) - 1, min(len(train), _ROWS_READ)).astype(int)]
    labels = corpus.y[rows]
    if isinstance(classes, list) and classes and isinstance(classes[0], int):
        labels = np.where(labels == UNLABELLED, UNLABELLED, np.asarray(classes)[labels.clip(min=0)])
    for text in _sequences(corpus, rows):
        targets = text.aligned(labels)[:, :-1]
        following = text.tokens[:, 1:]
        # Where a token repeats, a tag for this one cannot be told from the next one.
        telling = (targets != UNLABELLED) & ~text.is_padding[:, 1:] & (following != text.tokens[:, :-1])
        if telling.any() and (targets == following)[telling].mean() >= _LEAST_AGREEMENT:
            yield text


def _sequences(corpus: Corpus, rows: Array) -> Iterator[_Text]:
    """Yield each input that could be a row of tokens, as numbers or one-hot."""
    samples = corpus.x[rows].reshape(len(rows), -1)
    start = 0
    for shape in [shape for _, shape, _ in corpus.fields] or [list(corpus.x.shape[1:])]:
        columns = slice(start, start + math.prod(shape))
        start = columns.stop
        values = samples[:, columns]
        if shape and values.shape[1] == shape[0]:
            yield _Text(rows, columns, values, is_one_hot=False)
        elif len(shape) == 2 and np.isin(values, (0, 1)).all():
            yield _Text(rows, columns, values.reshape(len(rows), *shape).argmax(axis=2), is_one_hot=True)


def _cuts(positions: Array) -> list[int]:
    """Neighbours, since a model that attends within blocks looks no further than a block's end."""
    middle = len(positions) // 2
    return sorted({*positions[:2].tolist(), *positions[middle : middle + 2].tolist(), *positions[-1:].tolist()})


@contextmanager
def _with_gates_open(model: Model) -> Iterator[None]:
    """A layer that starts at zero hides what the model will see once it has trained."""
    zeros = [(parameter, parameter.data) for parameter in model.parameters if not parameter.any()]
    with seeded_globally(0):
        for parameter, _ in zeros:
            parameter.data = 0.1 * torch.randn_like(parameter)
    yield
    for parameter, values in zeros:
        parameter.data = values


@torch.no_grad()
def _outputs(model: Model, federation: Federation, text: _Text, tried: Array, tokens: Array) -> Tensor:
    """Evaluate those samples with `tokens` in place of their own. Autocast is left off, for its rounding."""
    corpus = federation.corpus
    samples = corpus.x[text.rows[tried]]
    flat = samples.reshape(len(samples), -1)
    if text.is_one_hot:
        width = flat[:, text.columns].shape[1] // tokens.shape[1]
        tokens = (tokens[..., None] == np.arange(width)).reshape(len(tokens), -1)
    flat[:, text.columns] = tokens
    mean, deviation = federation.standardization
    inputs = torch.as_tensor((flat.reshape(samples.shape) * corpus.scale - mean) / deviation)
    buffers = model.read_buffers()
    with blamed_on("The model fails on samples with some tokens changed", "Check it."), seeded_globally(0):
        model.module.eval()
        with model.keeping_attributes():
            outputs = model.caller(model.module, inputs.to(model.device, model.input_dtype))
    model.load_buffers(buffers)
    return outputs.cpu()


def _differ(usual: Tensor, outputs: Tensor) -> bool:
    # A huge negative logit only rules a class out.
    ordinary = usual.abs() < 1e4
    if not ordinary.any():
        return False
    rounding = torch.finfo(usual.dtype).eps * usual[ordinary].abs().max()
    allowed = rounding * (_ROUNDINGS if usual.dtype.itemsize > 2 else 1)
    return bool(((outputs - usual)[ordinary].abs() > allowed).any())
