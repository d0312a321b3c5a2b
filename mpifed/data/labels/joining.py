"""The labels of all portions as one array."""

import numpy as np

from mpifed.data.samples import UNLABELLED, Samples, padded_to
from mpifed.data.spelling import as_text
from mpifed.ragged import Array


def are_uneven_series(filled: list[Samples], task: str | None) -> bool:
    """Whether these are series of unequal length, under regression."""
    shapes = {samples.y.shape[1:] for samples in filled}
    are_series = all(samples.y.ndim > 1 and samples.y.dtype.kind in "iuf" for samples in filled)
    differ = len(shapes) > 1 and any(samples.may_pad for samples in filled)
    is_uneven = differ or any(samples.labels_are_padded for samples in filled)
    return task == "regression" and are_series and is_uneven and len({shape[1:] for shape in shapes}) == 1


def padding_of(filled: list[Samples], longest: int) -> Array:
    lengths = [
        np.full(len(samples.y), samples.y.shape[1]) if samples.label_lengths is None else samples.label_lengths
        for samples in filled
    ]
    return np.asarray(np.arange(longest) >= np.concatenate(lengths)[:, None])


def joined_labels(filled: list[Samples], task: str | None) -> Array:
    first = filled[0]
    are_rows = all(samples.y.ndim == 2 and samples.y.dtype.kind in "iuf" for samples in filled)
    if (task == "tokens" and are_rows) or are_uneven_series(filled, task):
        longest = max(samples.y.shape[1] for samples in filled)
        return np.concatenate([padded_to(samples.y + np.int64(0), longest, UNLABELLED) for samples in filled])
    for samples in filled:
        if samples.labels_are_padded:
            raise samples.error(0, 'the labels differ in length. Set model.task to "tokens" or "regression".')
        if (ours := samples.y.shape[1:]) != first.y.shape[1:]:
            raise samples.error(0, f"the labels have shape {ours}, but {first.y.shape[1:]} in {first.origin}. Use one.")
    return joined([samples.y for samples in filled])


def joined(pieces: list[Array]) -> Array:
    if any(piece.dtype.kind in "US" for piece in pieces):
        pieces = [as_text(piece) for piece in pieces]
    return np.concatenate(pieces)
