"""The runner, through which the round calls an algorithm."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mpifed.algorithms.base import Algorithm, Cohort, ServerView, Update, overrides
from mpifed.algorithms.block import Block
from mpifed.algorithms.delivery import Delivery
from mpifed.algorithms.kept_models import KEPT_MODEL, KeepsPersonalModels
from mpifed.algorithms.parts import Part
from mpifed.algorithms.pricing import AlgorithmPricing
from mpifed.experiment.local import SolverSettings
from mpifed.ragged import Array
from mpifed.schedule.work.rule import Costs
from mpifed.storage.columns import Column


class Runner(Part):
    """Makes an algorithm a part of the round, and adds fine-tuning. Unlike `VettedRunner`, it checks nothing."""

    is_users = False
    step_may_fail_alone = False
    """Whether `server_step` may be refused on only some ranks, which must then tell the others."""

    def __init__(self, algorithm: Algorithm, finetune_steps: int | None = None, clients: int = 0) -> None:
        self.algorithm = algorithm
        self._finetune_steps = finetune_steps
        self._clients = clients
        self.client_state = tuple(algorithm.client_state)
        self.receives = overrides(algorithm, "receive")
        """Whether the algorithm works on each update when it arrives."""
        self.downloaded = tuple(algorithm.server_state)
        """The names of the server's state that clients get with the model."""
        # In the server's state, a name with a dot never leaves the server.
        self._memory_names = {name: f"algorithm.{name}" for name in algorithm.server_memory}
        self._stored_names = {name: name for name in self.downloaded} | self._memory_names
        self.summed = tuple(self._stored_names.values()) if self.receives else self.downloaded
        self.columns = {
            f"algorithm_{name}": Column(f"Weighted mean of the clients' {name}") for name in algorithm.records
        }
        self.update_columns = {
            f"algorithm_{name}": Column(f"The {name} that the algorithm recorded") for name in algorithm.records
        }

        self.personalizes = algorithm.personal or bool(finetune_steps)
        """Whether the clients' personal models are scored."""
        self.keeps_whole_models = type(algorithm).personalize is KeepsPersonalModels.personalize and not finetune_steps
        """Whether a client's personal model is just its state, and so changes only when it trains."""
        self._computes_models = bool(finetune_steps) or overrides(algorithm, "personalize")
        self.adapts = not self.keeps_whole_models and (self.personalizes or self._computes_models)
        """Whether even a client that never trained may have a model of its own."""

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        given = self._given_server_state(parameters)
        return {
            stored: given[name].to(parameters.device, copy=True) if name in given else torch.zeros_like(parameters)
            for name, stored in self._stored_names.items()
        }

    def export_facts(self) -> dict[str, Any]:
        """Return what an export must know to find a client's personal model, under the names in a checkpoint."""
        return {
            "personalizes": self.personalizes,
            "adapts": self._computes_models and not self.keeps_whole_models,
            "personal_state": KEPT_MODEL if self.keeps_whole_models else None,
        }

    def transfer_bytes(self, model_bytes: int, vector_bytes: int) -> int:
        """Return the bytes that travel each way. The first vector is the model itself, with its buffers."""
        vectors = self.algorithm.vectors_sent
        if not vectors:
            return 0
        return model_bytes + (vectors - 1) * vector_bytes

    def pricing(self, usual: Costs, samples: Array, batch_size: int) -> AlgorithmPricing | None:
        """Return what gives each job its costs, or None if all have the usual ones."""
        if not overrides(self.algorithm, "costs"):
            return None
        return AlgorithmPricing(self.algorithm, usual, samples, batch_size)

    def block_key(self, solver: SolverSettings, started: int) -> float:
        """Return a key for the jobs that started in that round. Only jobs with equal keys may share a block.

        A block has one learning rate, and one version of the server's vectors.
        """
        return started if self.downloaded else solver.rate(started)

    def coefficients(self, cohort: Cohort, round_number: int) -> Array:
        return self.algorithm.coefficients(cohort)

    def train(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Update]]:
        """Yield each block with its update. They hold the clients of `blocks`, but a subclass may cut them finer."""
        for block in blocks:
            yield block, self.algorithm.train(block)

    def receive(
        self, block: Block, sent: Update, cohort: Cohort, parameters: Tensor, server: Mapping[str, Tensor]
    ) -> Update:
        """Return what the algorithm makes of a block's updates on the server, with all else that they bring."""
        shared_size = sent.delta.shape[1]
        delivery = Delivery(
            delta=functional.pad(sent.delta, (0, len(parameters) - shared_size)),
            records=sent.records,
            cohort=cohort.take(block.members.places),
            parameters=parameters,
            server={name: server[stored] for name, stored in self._stored_names.items()},
            _block=block,
        )
        received = self._receive(delivery)

        sums = dict(sent.sums)
        for name, rows in received.sums.items():
            stored = self._stored_names[name]
            sums[stored] = sums[stored] + rows if stored in sums else rows
        state = {**sent.state, **received.state}
        return Update(received.delta[:, :shared_size], state, sums, {**sent.records, **received.records})

    def personalize(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Tensor]]:
        """Yield each block with its clients' personal models, as `train` does with updates."""
        for block in blocks:
            yield block, self.personal_models(block)

    def personal_models(self, block: Block) -> Tensor:
        """Return the fine-tuned models if the experiment asks for them, and else the algorithm's own."""
        block.keeps_solver_state = False  # this is no job, so its solver starts afresh
        if self._finetune_steps:
            return block.descend(steps=self._finetune_steps)
        return self.algorithm.personalize(block)

    def server_step(self, update: Tensor, view: ServerView) -> Tensor:
        """Take the algorithm's step. Meanwhile its memory has its own names in the server's state."""
        server = view.server
        for name, stored in self._memory_names.items():
            server[name] = server.pop(stored)
        update = self._server_step(update, view)
        for name, stored in self._memory_names.items():
            server[stored] = server.pop(name)
        return update

    def _given_server_state(self, parameters: Tensor) -> Mapping[str, Tensor]:
        return self.algorithm.initial_server_state(parameters, self._clients)

    def _receive(self, delivery: Delivery) -> Update:
        return self.algorithm.receive(delivery)

    def _server_step(self, update: Tensor, view: ServerView) -> Tensor:
        return self.algorithm.server_step(update, view)
