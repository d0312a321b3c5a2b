"""What every kind of model has: its settings, and a way to build its module for the data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from mpifed.experiment.model import ModelSettings

if TYPE_CHECKING:
    import torch
    from torch import nn

    from mpifed.data.corpus import Corpus


@dataclass(frozen=True)
class NetworkSpec:
    """What the data asks of a network. Most networks need only the first two members."""

    input_shape: Any
    """The shape of a sample. For a sample with several inputs, it is a tuple or a dict of their shapes."""
    outputs: int
    """The number of classes, labels or targets."""
    corpus: Corpus
    dtype: torch.dtype
    predicts_next_token: bool
    """Whether the target at each position is the input at the next."""


class Architecture(ABC):
    """A kind of `[model]`. One with keys of its own declares them in a nested `Settings`."""

    Settings: ClassVar[type[ModelSettings]] = ModelSettings

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings

    @abstractmethod
    def build(self, spec: NetworkSpec) -> nn.Module:
        """Return a new module that takes a batch of samples in the data's own shape.

        Its starting weights come from torch's global generator, which the caller has seeded.
        """
