"""An algorithm as a part of the round."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.parts import Part
from mpifed.ragged import Array


class Runner(Part):
    """Calls a built-in algorithm as it is."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self.client_state, self.summed = tuple(algorithm.client_state), tuple(algorithm.server_state)

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        return {name: torch.zeros_like(parameters) for name in self.summed}

    def transfer_bytes(self, model_bytes: int, vector_bytes: int) -> int:
        """Each way. The first vector is the model itself, with its buffers."""
        vectors = self.algorithm.vectors_sent
        return model_bytes + (vectors - 1) * vector_bytes if vectors else 0

    def coefficients(self, cohort: Cohort, round_number: int) -> Array:
        return self.algorithm.coefficients(cohort)

    def train(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Update]]:
        """The blocks that come back hold the same clients, perhaps cut finer."""
        return ((block, self.algorithm.train(block)) for block in blocks)

    def personalize(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Tensor]]:
        return ((block, self.algorithm.personalize(block)) for block in blocks)

    def finish(self, update: Tensor, server: dict[str, Tensor], round_number: int) -> Tensor:
        return self.algorithm.finish(update, server)
