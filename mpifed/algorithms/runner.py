"""An algorithm as a part of the round."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, ServerView, Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.parts import Part
from mpifed.algorithms.personal import Keeping
from mpifed.experiment.learning import Local
from mpifed.ragged import Array
from mpifed.storage.columns import Column


class Runner(Part):
    """Calls a built-in algorithm as it is."""

    is_users = False

    def __init__(self, algorithm: Algorithm, finetune_steps: int | None = None) -> None:
        self.algorithm, self._finetune_steps = algorithm, finetune_steps
        self.personalizes = algorithm.personal or bool(finetune_steps)
        self.keeps_whole_models = isinstance(algorithm, Keeping)
        self.adapts = not self.keeps_whole_models and (
            self.personalizes or type(algorithm).personalize is not Algorithm.personalize
        )
        """Whether even a client that never trained may have a model of its own."""
        self.columns = {
            f"algorithm_{name}": Column(f"Weighted mean of the clients' {name}") for name in algorithm.records
        }
        self.client_state, self.summed = tuple(algorithm.client_state), tuple(algorithm.server_state)

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        return {name: torch.zeros_like(parameters) for name in self.summed}

    def transfer_bytes(self, model_bytes: int, vector_bytes: int) -> int:
        """Each way. The first vector is the model itself, with its buffers."""
        vectors = self.algorithm.vectors_sent
        return model_bytes + (vectors - 1) * vector_bytes if vectors else 0

    def trait(self, solver: Local, started: int) -> float:
        """What the jobs of a block must have in common, of the rounds in which they started."""
        return started if self.summed else solver.rate(started)

    def coefficients(self, cohort: Cohort, round_number: int) -> Array:
        return self.algorithm.coefficients(cohort)

    def train(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Update]]:
        """The blocks that come back hold the same clients, perhaps cut finer."""
        return ((block, self.algorithm.train(block)) for block in blocks)

    def personalize(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Tensor]]:
        return ((block, self.personal_models(block)) for block in blocks)

    def personal_models(self, block: Block) -> Tensor:
        return block.descend(steps=self._finetune_steps) if self._finetune_steps else self.algorithm.personalize(block)

    def server_step(self, update: Tensor, view: ServerView) -> Tensor:
        return self.algorithm.server_step(update, view)
