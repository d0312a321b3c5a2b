"""Refusing a model that can read its next-token targets off its inputs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from mpifed.data.federation import Federation
from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput, blamed_on
from mpifed.models.model import Model
from mpifed.models.tasks.next_tokens import TokenInput, predicted_inputs
from mpifed.models.trials.passes import as_inputs
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_SAMPLES_TRIED = 2
_ROUNDINGS = 256
"""How many roundings an output may move by. A mixture of experts rounds by the other tokens that each expert gets."""
_LARGEST_ORDINARY_LOGIT = 1e4
"""One beyond this only rules a class out."""


def refuse_looking_ahead(model: Model, federation: Federation, given_classes: object = None) -> None:
    """Raise BadInput if the targets are next tokens, and an output depends on a later token."""
    for text in predicted_inputs(federation, given_classes):
        if _looks_ahead(model, federation, text):
            raise BadInput(
                "The targets are the next tokens, and the model's outputs depend on later tokens, so it would "
                "read its answers off its input. Choose a causal model in [model]: one with a causal mask, "
                "recurrent layers of one direction, or convolutions padded on the left."
            )


def _looks_ahead(model: Model, federation: Federation, text: TokenInput) -> bool:
    """Change the tokens after a position, and say whether the labelled outputs up to there change."""
    is_real = ~text.is_padding
    is_labelled = text.align(federation.corpus.y[text.rows]) != UNLABELLED
    could_peek = is_labelled[:, :-1] & is_real[:, 1:]
    tried = np.argsort(-could_peek.sum(axis=1), kind="stable")[:_SAMPLES_TRIED]

    tokens = text.tokens[tried]
    vocabulary = np.unique(text.tokens[is_real])
    # Each token is replaced by its successor among those that occur.
    other_tokens = vocabulary[np.searchsorted(vocabulary, tokens, "right") % len(vocabulary)]
    positions = np.arange(tokens.shape[1])

    with _zero_parameters_randomized(model):
        usual = _outputs_with_tokens(model, federation, text, tried, tokens)
        for cut in _choose_cuts(np.flatnonzero(could_peek[tried[0]])):
            changed_tokens = np.where(is_real[tried] & (positions > cut), other_tokens, tokens)
            changed = _outputs_with_tokens(model, federation, text, tried, changed_tokens)
            end = min(cut + 1, usual.shape[1], changed.shape[1])
            compared = torch.as_tensor(is_labelled[tried, :end])
            if _differ(usual[:, :end][compared], changed[:, :end][compared]):
                return True
    return False


def _choose_cuts(positions: Array) -> list[int]:
    """Choose the last position and pairs of neighbours. Attention within blocks does not look past a block's end."""
    middle = len(positions) // 2
    return sorted({*positions[:2].tolist(), *positions[middle : middle + 2].tolist(), *positions[-1:].tolist()})


@contextmanager
def _zero_parameters_randomized(model: Model) -> Iterator[None]:
    """Open the layers that start at zero, which hide what the model will see once it has trained."""
    zeros = [(parameter, parameter.data) for parameter in model.parameters if not parameter.any()]
    with seeded_globally(0):
        for parameter, _ in zeros:
            parameter.data = 0.1 * torch.randn_like(parameter)
    yield
    for parameter, values in zeros:
        parameter.data = values


@torch.no_grad()
def _outputs_with_tokens(model: Model, federation: Federation, text: TokenInput, tried: Array, tokens: Array) -> Tensor:
    """Evaluate the tried samples with `tokens` in place of their own. Autocast is left off, for its rounding."""
    samples = federation.corpus.x[text.rows[tried]]
    flat = samples.reshape(len(samples), -1)
    if text.is_one_hot:
        width = flat[:, text.columns].shape[1] // tokens.shape[1]
        one_hot = tokens[..., None] == np.arange(width)
        flat[:, text.columns] = one_hot.reshape(len(tokens), -1)
    else:
        flat[:, text.columns] = tokens
    inputs = as_inputs(federation, flat.reshape(samples.shape), model.input_dtype, model.device)

    buffers = model.read_buffers()
    with blamed_on("The model fails on samples with some tokens changed", "Check it."), seeded_globally(0):
        model.module.eval()
        with model.keeping_attributes():
            outputs = model.caller(model.module, inputs)
    model.load_buffers(buffers)
    return outputs.cpu()


def _differ(usual: Tensor, changed: Tensor) -> bool:
    """Say whether any logit has moved by more than rounding explains."""
    is_ordinary = usual.abs() < _LARGEST_ORDINARY_LOGIT
    if not is_ordinary.any():
        return False
    tolerance = torch.finfo(usual.dtype).eps * usual[is_ordinary].abs().max()
    if usual.dtype.itemsize > 2:  # in half precision, so many roundings would hide any change
        tolerance = tolerance * _ROUNDINGS
    return bool(((changed - usual)[is_ordinary].abs() > tolerance).any())
