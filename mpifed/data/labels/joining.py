"""Joining the labels of all portions into one array, with padding where the task allows it."""

from collections.abc import Sequence

import numpy as np

from mpifed.data.arrays import joined, padded_to
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.ragged import Array


def joined_labels(portions: Sequence[Samples], task: str | None) -> Array:
    """Return all labels. Only tokens and the series of a regression may differ in length."""
    are_rows = all(samples.y.ndim == 2 and samples.y.dtype.kind in "iuf" for samples in portions)
    if (task == "tokens" and are_rows) or are_uneven_series(portions, task):
        longest = max(samples.y.shape[1] for samples in portions)
        # The sum widens an unsigned type, which could not hold the padding.
        return np.concatenate([padded_to(samples.y + np.int64(0), longest, UNLABELLED) for samples in portions])

    first = portions[0]
    for samples in portions:
        if samples.labels_are_padded:
            raise samples.error(0, 'the labels differ in length. Set model.task to "tokens" or "regression".')
        shape = samples.y.shape[1:]
        if shape != first.y.shape[1:]:
            problem = f"the labels have shape {shape}, but {first.y.shape[1:]} in {first.origin}. Use one."
            raise samples.error(0, problem)
    return joined([samples.y for samples in portions])


def are_uneven_series(portions: Sequence[Samples], task: str | None) -> bool:
    """Tell whether the labels are a regression's series, and differ in their length alone."""
    are_series = all(samples.y.ndim > 1 and samples.y.dtype.kind in "iuf" for samples in portions)
    if task != "regression" or not are_series:
        return False
    shapes = {samples.y.shape[1:] for samples in portions}
    differ_between_portions = len(shapes) > 1 and any(samples.may_pad for samples in portions)
    differ_within_one = any(samples.labels_are_padded for samples in portions)
    shapes_of_a_step = {shape[1:] for shape in shapes}
    return (differ_between_portions or differ_within_one) and len(shapes_of_a_step) == 1


def padding_of(portions: Sequence[Samples], longest: int) -> Array:
    """Mark the places of the joined labels that are padding."""
    lengths = [
        np.full(len(samples.y), samples.y.shape[1]) if samples.label_lengths is None else samples.label_lengths
        for samples in portions
    ]
    return np.asarray(np.arange(longest) >= np.concatenate(lengths)[:, None])
