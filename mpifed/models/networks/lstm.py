"""`model.kind = "lstm"`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from mpifed.errors import BadInput
from mpifed.experiment.fields import Count, setting
from mpifed.experiment.model import ModelSettings
from mpifed.models.networks.base import Architecture, NetworkSpec

if TYPE_CHECKING:
    from torch import nn

    from mpifed.data.corpus import Corpus


_MOST_TOKENS = 10**7


class Lstm(Architecture):
    """LEAF's network for text: an embedding, stacked LSTM layers, and a linear head.

    Under the task `tokens` it answers at every position, and otherwise at each row's last token.

    Caldas et al., 2018, "LEAF: A Benchmark for Federated Settings".
    """

    class Settings(ModelSettings):
        embedding: Count = setting("Width of a token's embedding", 8)
        hidden: Annotated[list[Count], Field(min_length=1)] = setting("Widths of the recurrent layers", [256, 256])

        takes_tokens = True

    settings: Settings

    def build(self, spec: NetworkSpec) -> nn.Module:
        from mpifed.models.networks.layers import StackedLstm

        corpus = spec.corpus
        least, greatest = corpus.span
        if not corpus.all_integers or corpus.x.ndim != 2 or not 0 <= least <= greatest < _MOST_TOKENS:
            raise BadInput(f"lstm needs text, or rows of tokens from 0 to {_MOST_TOKENS:,}. Set data.text.")
        return StackedLstm(
            tokens=_vocabulary_size(corpus),
            widths=[self.settings.embedding, *self.settings.hidden],
            outputs=spec.outputs,
            is_padded=corpus.is_padded,
            answers_everywhere=corpus.task == "tokens",
        )


def _vocabulary_size(corpus: Corpus) -> int:
    """Return the tokenizer's size or, for data that came as numbers, a size that holds all of them."""
    if corpus.encoding.get("tokens"):
        return int(corpus.encoding["tokens"])
    _, greatest = corpus.span
    size = int(greatest) + 1
    # A token that occurs only as a target needs an embedding too, since a prediction may be fed back.
    return max(size, corpus.outputs) if corpus.task == "tokens" else size
