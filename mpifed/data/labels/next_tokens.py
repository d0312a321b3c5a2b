"""Labels that are the inputs themselves, as transformers expects them of a language model's data."""

from dataclasses import dataclass

import numpy as np

from mpifed.data.samples import UNLABELLED, Samples, fields_of
from mpifed.errors import BadInput
from mpifed.ragged import Array

_NEARLY_ALL = 0.9


@dataclass
class Echoes:
    """Counts how many labels are the token at their own position, and how many the one after it."""

    labels: int = 0
    same: int = 0
    following: int = 0

    def add(self, samples: Samples) -> None:
        inputs, y = fields_of(samples.x), samples.y
        x = inputs.get("input_ids", next(iter(inputs.values())))
        if x.ndim != 2 or y.ndim != 2 or y.dtype.kind not in "iuf":
            return
        width = min(x.shape[1], y.shape[1])
        x, y = x[:, :width], y[:, :width]
        counts = y != UNLABELLED
        self.labels += int(counts.sum())
        self.same += int((counts & (y == x)).sum())
        self.following += int((counts[:, :-1] & (y[:, :-1] == x[:, 1:])).sum() + counts[:, -1].sum())

    def as_targets(self, y: Array, origin: str, is_for_transformers: bool) -> Array:
        """A model would learn to copy them. One of Hugging Face's shifts its labels itself, so it gets them shifted."""
        if self.same <= self.following:
            return y
        if is_for_transformers and self.same >= _NEARLY_ALL * self.labels:
            return np.pad(y[:, 1:], [(0, 0), (0, 1)], constant_values=UNLABELLED)
        if self.same == self.labels:
            raise BadInput(
                f"In {origin}, every label is the input at its own position, so the model would only learn to copy. "
                "Make each label the next token, or give text in data.text."
            )
        return y


def without_masked_labels(samples: Samples) -> Array:
    """Its labels. A copy of padded inputs has the padding token for a label, which must not count."""
    mask = fields_of(samples.x).get("attention_mask")
    if mask is None or mask.shape != samples.y.shape or samples.y.dtype.kind not in "iuf":
        return samples.y
    return np.where(mask == 0, np.int64(UNLABELLED), samples.y)
