"""`data.transform`: a user's function of a training batch."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mpifed.data.corpus import Corpus
from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput, blamed_on
from mpifed.user_code.references import resolve


class BatchFunction:
    """Calls `transform(x)`, or `transform(x, y)` if it needs two arguments, and checks what it returns."""

    def __init__(self, reference: str, corpus: Corpus) -> None:
        if corpus.fields:
            raise BadInput(
                "data.transform takes one input a sample, and this data has several. "
                "Remove it, and give a Dataset with random transforms."
            )
        self._reference = reference
        self._corpus = corpus

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed batch. The function sees images in [0, 1], and regression's targets in their shape."""
        corpus = self._corpus
        if corpus.scale != 1:
            x = x * corpus.scale
        shaped_y = y.reshape(len(y), *corpus.target_shape) if corpus.task == "regression" else y

        with blamed_on(f"data.transform fails on a batch of shape {tuple(x.shape)}", "Fix it."):
            if self._takes_targets:
                new_x, new_y = self._function(x, shaped_y)
                y = _checked_targets(_like(shaped_y, new_y, "targets").reshape(y.shape), corpus)
            else:
                new_x = self._function(x)
        x = _like(x, new_x, "inputs")
        return (x if corpus.scale == 1 else x / corpus.scale), y

    @cached_property
    def _function(self) -> Callable[..., Any]:
        named = resolve(self._reference)
        return named() if isinstance(named, type) else named

    @cached_property
    def _takes_targets(self) -> bool:
        takes_targets = _required_arguments(self._function) == 2
        if not takes_targets and len(self._corpus.target_shape) > 1:
            raise BadInput(
                "data.transform might move the images away from their targets. Write it as transform(x, y), "
                "and return both, even if y stays as it is."
            )
        return takes_targets


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # torch's built-in functions have no signature.
        return 1
    by_position = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return sum(one.default is one.empty for one in by_position)


def _like(given: Tensor, returned: Any, subject: str) -> Tensor:
    """Return the result as a plain tensor of the given one's type, or raise BadInput if it cannot stand for that."""
    if not isinstance(returned, Tensor) or returned.shape != given.shape:
        found = f"shape {tuple(returned.shape)}" if isinstance(returned, Tensor) else f"a {type(returned).__name__}"
        raise BadInput(
            f"data.transform got {subject} of shape {tuple(given.shape)}, and returned {found}. "
            "Return a tensor of the same shape, since held-out samples are not transformed."
        )
    if returned.is_floating_point() != given.is_floating_point():
        raise BadInput(f"data.transform got {subject} of {given.dtype}, and returned {returned.dtype}. Keep the type.")
    return returned.as_subclass(Tensor).to(given.device, given.dtype)


def _checked_targets(y: Tensor, corpus: Corpus) -> Tensor:
    if y.is_floating_point():
        return y
    is_class = (y >= 0) & (y < corpus.outputs)
    is_allowed = is_class if corpus.task == "classification" else is_class | (y == UNLABELLED)
    if not torch.all(is_allowed):
        raise BadInput(f"data.transform returned the class {y[~is_allowed][0]}. Use 0 to {corpus.outputs - 1:,}.")
    return y
