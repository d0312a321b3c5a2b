"""A user's loss may weigh its samples or compare them. A sum or a broadcast is a mistake that nothing else shows."""

import contextlib
import math
import warnings
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mpifed.errors import BadInput
from mpifed.models.tasks.base import Task
from mpifed.ragged import Array
from mpifed.randomness import seeded_globally

_FEWEST_SAMPLES = 5
_ROWS_SEARCHED = 256
_ELEMENTWISE = {
    *("add", "sub", "rsub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "pow", "xlogy", "where"),
    *("maximum", "minimum", "max", "min", "eq", "ne", "lt", "le", "gt", "ge", "dist", "broadcast_tensors"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div", "poisson_nll_loss"),
}


def refuse_summing(task: Task, outputs: Tensor, targets: Tensor) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            whole = float(task.mean_loss(outputs, targets))
            each = np.array([float(task.mean_loss(outputs[[row]], targets[[row]])) for row in range(len(outputs))])
    except Exception:  # it needs several samples
        return
    if _close(whole, each.sum()) and not _close(whole, each.mean()) and each.all():
        raise BadInput(
            "model.loss sums over the batch, so every loss in the trace would grow with the number of samples. "
            "Return the mean, and raise local.lr to match."
        )


def refuse_broadcasting(task: Task, like: Tensor, all_targets: Array, rows: Array) -> None:
    """The outputs are made up, since a new model may give all samples the same. They have the shape of `like`."""
    sides = {*like.shape[1:], *all_targets.shape[1:], task.outputs}
    samples = next(number for number in count(_FEWEST_SAMPLES) if number not in sides)
    targets = torch.as_tensor(_unlike(all_targets, rows, samples), device=like.device)
    is_broadcast = False
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), seeded_globally(0):
        outputs = like.new_empty(samples, *like.shape[1:]).uniform_(0.1, 0.9)
        given = task.paired(outputs, targets)
        with _Pairings(*given) as pairings:
            task.loss(*given)
        is_broadcast = pairings.by_accident or (not pairings.among_outputs and _ignores_order(task, outputs, targets))
    if is_broadcast:
        raise BadInput(
            f"model.loss pairs each output with every sample's target. It gets outputs of shape {tuple(given[0].shape)}"
            f" and targets of {tuple(given[1].shape)}: keep the two from broadcasting. If it should compare all "
            "pairs, give both sides the same number of axes."
        )


def _unlike(all_targets: Array, rows: Array, samples: int) -> Array:
    """That many targets from all over the data, as many of them different as can be found."""
    searched = rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_SEARCHED)).astype(int)]
    different = list({all_targets[[row]].tobytes(): row for row in searched}.values())
    return np.asarray(all_targets[np.resize(different, samples)])


def _ignores_order(task: Task, outputs: Tensor, targets: Tensor) -> bool:
    """Whether it pairs all outputs with all targets, and cannot tell which belong together."""
    if (targets == targets[0]).all():
        return False
    given = task.paired(outputs, targets)
    with _Pairings(*given) as pairings:
        whole = float(task.loss(*given))
    shifted = (float(task.mean_loss(outputs, targets.roll(shift, 0))) for shift in range(1, len(targets)))
    if not all(_close(whole, loss) for loss in shifted):
        return False
    if pairings.across:
        return True
    # A scripted loss cannot be watched.
    pairs = np.array([[float(task.mean_loss(one[None], its[None])) for its in targets] for one in outputs])
    return _close(whole, pairs.mean()) and not _close(whole, pairs.diagonal().mean())


class _Pairings(TorchFunctionMode):
    """Notices each step of a loss that broadcasts two tensors with a batch axis into one with two."""

    def __init__(self, outputs: Tensor, targets: Tensor) -> None:
        super().__init__()
        self._samples = len(outputs)
        self._made_of_outputs = {id(outputs): outputs}
        self._made_of_targets = {id(targets): targets}
        self.among_outputs = False
        self.across = False
        """Between outputs and targets."""
        self.by_accident = False
        """Across, where one side lacks an axis, as between shapes [n] and [n, 1]."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = _tensors([*args, *(kwargs or {}).values()])
        if getattr(func, "__name__", "").strip("_") in _ELEMENTWISE and len(tensors) > 1:
            self._note(*tensors[:2])
        for made in (self._made_of_outputs, self._made_of_targets):
            if any(id(tensor) in made for tensor in tensors):
                made.update({id(tensor): tensor for tensor in _tensors([result])})
        return result

    def _note(self, one: Tensor, other: Tensor) -> None:
        shapes = (one.shape, other.shape, torch.broadcast_shapes(one.shape, other.shape))
        if [shape.count(self._samples) for shape in shapes] != [1, 1, 2]:
            return
        others = [tensor for tensor in (one, other) if id(tensor) not in self._made_of_outputs]
        if not others:
            self.among_outputs = True
        elif len(others) == 1 and id(others[0]) in self._made_of_targets:
            self.across = True
            self.by_accident |= one.ndim != other.ndim


def _tensors(values: list[Any]) -> list[Tensor]:
    parts = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for part in parts for item in part if isinstance(item, Tensor)]


def _close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-5)
