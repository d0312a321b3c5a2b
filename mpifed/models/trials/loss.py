"""Refusing a user's loss that sums over the batch, or that broadcasts outputs against targets.

Nothing else would show these two mistakes. A loss may still weigh its samples, or compare them on purpose.
"""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable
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
_BROADCASTING_FUNCTIONS = {
    *("add", "sub", "rsub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "pow", "xlogy", "where"),
    *("maximum", "minimum", "max", "min", "eq", "ne", "lt", "le", "gt", "ge", "dist", "broadcast_tensors"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div", "poisson_nll_loss"),
}


def refuse_summing(task: Task, outputs: Tensor, targets: Tensor) -> None:
    """Raise BadInput if the batch's loss is the sum of its samples' losses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            whole = float(task.mean_loss(outputs, targets))
            each = np.array([float(task.mean_loss(outputs[[row]], targets[[row]])) for row in range(len(outputs))])
    except Exception:  # it needs several samples
        return
    if _are_close(whole, each.sum()) and not _are_close(whole, each.mean()) and each.all():
        raise BadInput(
            "model.loss sums over the batch, so every loss in the trace would grow with the number of samples. "
            "Return the mean, and raise local.lr to match."
        )


def refuse_broadcasting(task: Task, real_outputs: Tensor, all_targets: Array, rows: Array) -> None:
    """Raise BadInput if the loss pairs each output with every sample's target, and not on purpose.

    It is tried on outputs that are made up like `real_outputs`, since a new model may give all samples the same.
    """
    sample_shape = real_outputs.shape[1:]
    # The batch axis can be known by its length only if no other axis has that length.
    other_lengths = {*sample_shape, *all_targets.shape[1:], task.outputs}
    samples = next(number for number in itertools.count(_FEWEST_SAMPLES) if number not in other_lengths)
    targets = torch.as_tensor(_varied_targets(all_targets, rows, samples), device=real_outputs.device)

    is_broadcast = False
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), seeded_globally(0):
        outputs = real_outputs.new_empty(samples, *sample_shape).uniform_(0.1, 0.9)
        given_outputs, given_targets = task.paired(outputs, targets)
        with _BroadcastWatcher(given_outputs, given_targets) as watcher:
            task.loss(given_outputs, given_targets)
        if watcher.saw_missing_axis:
            is_broadcast = True
        elif not watcher.saw_outputs_paired:  # a loss that compares outputs with each other means to take all pairs
            is_broadcast = _ignores_order(task, outputs, targets)

    if is_broadcast:
        raise BadInput(
            "model.loss pairs each output with every sample's target. It gets outputs of shape "
            f"{tuple(given_outputs.shape)} and targets of {tuple(given_targets.shape)}: keep the two from "
            "broadcasting. If it should compare all pairs, give both sides the same number of axes."
        )


def _varied_targets(all_targets: Array, rows: Array, samples: int) -> Array:
    """Return the targets of that many samples, as many of them different as can be found."""
    searched = rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_SEARCHED)).astype(int)]
    row_by_target = {all_targets[[row]].tobytes(): row for row in searched}
    chosen_rows = np.resize(list(row_by_target.values()), samples)
    return np.asarray(all_targets[chosen_rows])


def _ignores_order(task: Task, outputs: Tensor, targets: Tensor) -> bool:
    """Say whether the loss pairs all outputs with all targets, and cannot tell which belong together."""
    if (targets == targets[0]).all():
        return False
    arguments = task.paired(outputs, targets)
    with _BroadcastWatcher(*arguments) as watcher:
        whole = float(task.loss(*arguments))
    for shift in range(1, len(targets)):
        shifted = float(task.mean_loss(outputs, targets.roll(shift, 0)))
        if not _are_close(whole, shifted):
            return False
    if watcher.saw_targets_paired:
        return True
    # A scripted loss cannot be watched, but it may be the mean over all pairs.
    by_pair = np.array(
        [[float(task.mean_loss(output[None], target[None])) for target in targets] for output in outputs]
    )
    return _are_close(whole, by_pair.mean()) and not _are_close(whole, by_pair.diagonal().mean())


class _BroadcastWatcher(TorchFunctionMode):
    """Notices each step of a loss that broadcasts two tensors with one batch axis each into a tensor with two."""

    def __init__(self, outputs: Tensor, targets: Tensor) -> None:
        super().__init__()
        self._samples = len(outputs)
        # The tensors are held, so that no other can get one of their ids.
        self._made_of_outputs = {id(outputs): outputs}
        self._made_of_targets = {id(targets): targets}
        self.saw_outputs_paired = False
        """Whether each output met every other output."""
        self.saw_targets_paired = False
        """Whether each output met every target."""
        self.saw_missing_axis = False
        """Whether it met them because one side lacked an axis, as between the shapes [n] and [n, 1]."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        operands = _tensors_among([*args, *kwargs.values()])
        name = getattr(func, "__name__", "").strip("_")
        if name in _BROADCASTING_FUNCTIONS and len(operands) > 1:
            self._note(operands[0], operands[1])
        for descendants in (self._made_of_outputs, self._made_of_targets):
            if any(id(operand) in descendants for operand in operands):
                descendants.update({id(tensor): tensor for tensor in _tensors_among([result])})
        return result

    def _note(self, one: Tensor, other: Tensor) -> None:
        shapes = (one.shape, other.shape, torch.broadcast_shapes(one.shape, other.shape))
        batch_axes = [shape.count(self._samples) for shape in shapes]
        if batch_axes != [1, 1, 2]:
            return
        not_of_outputs = [tensor for tensor in (one, other) if id(tensor) not in self._made_of_outputs]
        if not not_of_outputs:
            self.saw_outputs_paired = True
        elif len(not_of_outputs) == 1 and id(not_of_outputs[0]) in self._made_of_targets:
            self.saw_targets_paired = True
            self.saw_missing_axis |= one.ndim != other.ndim


def _tensors_among(values: Iterable[Any]) -> list[Tensor]:
    """Return the values that are tensors, and the tensors in those that are lists or tuples."""
    tensors = []
    for value in values:
        items = value if isinstance(value, list | tuple) else [value]
        tensors += [item for item in items if isinstance(item, Tensor)]
    return tensors


def _are_close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-5)
