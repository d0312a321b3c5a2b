"""Tokens: each position of a text has one class, which is a tag or the next token."""

from torch import Tensor
from torch.nn import functional

from mpifed.data.samples import UNLABELLED
from mpifed.errors import BadInput
from mpifed.models.tasks.segmentation import Segmentation


def token_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cross-entropy over the labelled positions of all samples."""
    return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten())


class Tokens(Segmentation):
    """Segments along one axis, from logits of shape [batch, positions, classes].

    A model may leave out the last positions, where the whole batch is padding.
    """

    usual_loss = token_cross_entropy
    class_axis = 2

    def wanted_shape(self, given: tuple[int, ...], samples: int) -> tuple[int, ...]:
        if len(given) != 3:
            return (samples, *self.target_shape, self.outputs)
        _, positions, classes = given
        return (samples, positions, max(self.outputs, classes))

    def fit_targets(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Pad or cut the targets to the outputs' length. Only padding may be cut."""
        positions = outputs.shape[1]
        surplus = positions - targets.shape[1]
        if surplus < 0 and (targets[:, positions:] != UNLABELLED).any():
            raise BadInput(f"The model gives {positions} positions for longer targets. Give one for each.")
        return functional.pad(targets, (0, surplus), value=UNLABELLED)

    def loss_terms(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="none")

    @property
    def also_scores_usual_loss(self) -> bool:
        """The perplexity is exp of the plain cross-entropy, whichever loss is trained on."""
        return self.has_own_loss
