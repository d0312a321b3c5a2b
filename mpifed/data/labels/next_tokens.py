"""Labels that are the inputs themselves, as transformers expects them of a language model's data."""

from dataclasses import dataclass, replace

import numpy as np

from mpifed.data.arrays import fields_of
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.errors import BadInput
from mpifed.ragged import Array

_NEARLY_ALL = 0.9


@dataclass
class LabelAlignment:
    """Counts how many labels are the token at their own position, and how many are the one after it."""

    labels: int = 0
    same: int = 0
    following: int = 0

    def add(self, samples: Samples) -> None:
        inputs = fields_of(samples.x)
        x = inputs.get("input_ids", next(iter(inputs.values())))
        y = samples.y
        if x.ndim != 2 or y.ndim != 2 or y.dtype.kind not in "iuf":
            return
        width = min(x.shape[1], y.shape[1])
        x = x[:, :width]
        y = y[:, :width]
        is_label = y != UNLABELLED
        self.labels += int(is_label.sum())
        self.same += int((is_label & (y == x)).sum())
        self.following += int((is_label[:, :-1] & (y[:, :-1] == x[:, 1:])).sum())
        self.following += int(is_label[:, -1].sum())  # No input follows the last, so its label may be the next token.

    def as_targets(self, y: Array, origin: str, is_for_transformers: bool) -> Array:
        """Return labels that a model cannot get right by copying its inputs.

        A model of transformers shifts its labels itself when it is given them. It is not here, so they are shifted now.
        """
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


def without_masked_labels(samples: Samples) -> Samples:
    """Remove the labels that the attention mask hides. A copy of padded inputs has the padding token for a label."""
    mask = fields_of(samples.x).get("attention_mask")
    if mask is None or mask.shape != samples.y.shape or samples.y.dtype.kind not in "iuf":
        return samples
    return replace(samples, y=np.where(mask == 0, np.int64(UNLABELLED), samples.y))
