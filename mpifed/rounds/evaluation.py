"""Measuring the global and the personal models. Nothing here changes what is trained."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from mpifed import ragged
from mpifed.algorithms.weighting import normalizers
from mpifed.engine.base import empty_block
from mpifed.errors import blamed_on
from mpifed.models.losses import fitted
from mpifed.parallel.devices import reduce_tensor
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.world import World
from mpifed.ragged import Array, Groups
from mpifed.randomness import Purpose, derive, seed_globals
from mpifed.rounds.blocks import Blocks
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.pieces import Pieces
from mpifed.rounds.problem import Problem
from mpifed.rounds.scoring import Tally
from mpifed.rounds.state import State

# The columns that each set of samples fills: its loss, its accuracy, and its accuracy by client.
_COLUMNS = {
    "test": ("test_loss", "test_accuracy", "test_accuracy"),
    "validation": ("validation_loss", "validation_accuracy", None),
    "central": (None, "central_accuracy", None),
    "personal_test": ("personal_loss", "personal_accuracy", "personal_accuracy"),
    "personal_validation": ("personal_validation_loss", "personal_validation_accuracy", None),
}


@dataclass(frozen=True)
class Scores:
    row: dict[str, float] = field(default_factory=dict)
    by_client: dict[str, Array] = field(default_factory=dict)


class Evaluator:
    def __init__(
        self, problem: Problem, blocks: Blocks, world: World, clients: ClientStates, listen: Callable[[], object]
    ) -> None:
        self._problem, self._blocks, self._tools = problem, blocks, blocks.tools
        self._world, self._clients, self._listen = world, clients, listen
        federation = self._federation = problem.federation
        own_test, own_validation = federation.test.rows, federation.validation.rows
        common = {
            "test": own_test if len(own_test) else federation.common_test,
            "validation": own_validation if len(own_validation) else federation.common_validation,
            "central": federation.common_test if len(own_test) else own_test,
        }
        self._global = {
            name: self._cut(Groups(rows, np.array([len(rows)]))) for name, rows in common.items() if len(rows)
        }
        own = {"personal_test": federation.test, "personal_validation": federation.validation}
        self._personal = {
            name: self._cut(groups) for name, groups in own.items() if problem.algorithm.personal and len(groups.rows)
        }
        self._test_owner = ragged.owners(federation.test.sizes) if len(own_test) else None
        self._training = self._cut(federation.train) if problem.experiment.run.gradient_norm else None

    def evaluate(self, state: State) -> Scores:
        tallies = {
            name: Tally(
                self._tools,
                pieces,
                self._test_owner if name.endswith("test") else None,
                keeps_outputs=name == "test" and bool(self._problem.model.metrics),
            )
            for name, pieces in (self._global | self._personal).items()
        }
        with self._world.together(self._listen):
            self._tools.model.write_buffers(state.weights.buffers)
            for name, pieces in self._global.items():
                mine = self._share_of(pieces)
                tallies[name].add(mine, state.weights.parameters[None], np.zeros_like(mine))
            if self._personal:
                self._score_personal_models(state, tallies)
        scores = self._scores(tallies)
        if self._problem.model.metrics:
            scores.row.update(self._metrics(tallies["test"]))
        if self._training:
            scores.row["gradient_norm"] = self._gradient_norm(state, self._training)
        if self._problem.experiment.data.kind == "quadratic":
            scores.row["distance"] = self._distance(state)
        return scores

    def _cut(self, groups: Groups) -> Pieces:
        return Pieces.cut(groups, self._federation.corpus.x[0].size)

    def _share_of(self, pieces: Pieces) -> Array:
        return np.arange(self._world.rank, len(pieces.counts), self._world.size)

    def _score_personal_models(self, state: State, tallies: dict[str, Tally]) -> None:
        """Each client is scored at its home, where its state already is."""
        problem, federation = self._problem, self._federation

        def score(clients: Array, models: torch.Tensor, which: Array) -> None:
            for name, pieces in self._personal.items():
                tallies[name].add(
                    pieces.by_group.rows_of(clients), models, np.repeat(which, pieces.by_group.sizes[clients])
                )

        judged = np.flatnonzero(federation.test.sizes + federation.validation.sizes)
        trains, at_home = federation.train.sizes[judged] > 0, self._clients.home(judged) == self._world.rank
        idle = judged[at_home & ~trains]
        score(idle, state.weights.parameters[None], np.zeros_like(idle))
        jobs = problem.schedule.workload.assign(state.moment.round + 1, judged[trains])[at_home[trains]]
        jobs["key"], jobs["steps"] = derive(jobs["key"], Purpose.PERSONAL), np.maximum(jobs["steps"], 1)
        found = normalizers(problem.experiment, problem.algorithm, jobs)
        for _, block, models in self._blocks.apply(
            problem.algorithm.personalize, state, jobs, found, self._clients.at_home
        ):
            block.load_own_buffers()
            score(block.clients, models, np.arange(len(models)))

    def _scores(self, tallies: dict[str, Tally]) -> Scores:
        scores = Scores()
        for name, tally in tallies.items():
            tally.reduce(self._world)
            loss, accuracy, by_client = _COLUMNS[name]
            scores.row[accuracy] = tally.accuracy()
            if loss:
                scores.row[loss] = tally.loss()
            if by_client and self._test_owner is not None:
                scores.by_client[by_client] = tally.accuracy_by_client(self._federation.test.sizes)
        return scores

    def _metrics(self, tally: Tally) -> dict[str, float]:
        outputs, found = tally.all_outputs(self._world), {}
        with self._world.together():
            if outputs is not None:
                targets = torch.from_numpy(self._federation.corpus.y[self._global["test"].rows])
                targets = fitted(targets.to(outputs.dtype) if targets.is_floating_point() else targets, outputs)
                for name, metric in self._problem.model.metrics.items():
                    seed_globals(0)
                    with blamed_on(f"The metric {name} failed", "Make it return one number for (outputs, targets)."):
                        found[f"metric_{name}"] = float(metric(outputs.clone(), targets.clone()))
        return found

    def _gradient_norm(self, state: State, pieces: Pieces) -> float:
        """Of sum P_i F_i with its weight decay, over all training samples and in evaluation mode."""
        experiment, x = self._problem.experiment, state.weights.parameters
        owner, sizes = ragged.owners(pieces.by_group.sizes), self._federation.train.sizes
        weights = self._federation.shares[owner] * pieces.counts / sizes[owner]
        words = torch.zeros_like(x, dtype=torch.int64)
        total, overflowed, mine = ExactSum(words, len(owner)), False, self._share_of(pieces)
        with self._world.together(self._listen):
            for chosen, y, batch in pieces.batches(self._tools, mine, x[None], np.zeros_like(mine)):
                self._tools.model.write_buffers(state.weights.buffers)
                self._tools.engine.add_gradient(y, batch, gradients := empty_block(y).zero_(), 1.0, None)
                overflowed |= bool(np.isinf(total.add(gradients, weights[chosen])).any())

        def reduce(values: torch.Tensor) -> None:
            reduce_tensor(self._world, values, experiment.run.cuda_aware)

        reduce(words)
        if self._world.any(total.spilled):
            total.reduce_spill(reduce)
        norm = float(torch.linalg.vector_norm(total.value() + experiment.local.weight_decay * x))
        return np.inf if self._world.any(overflowed) else norm

    def _distance(self, state: State) -> float:
        optimum = (self._federation.shares[:, None] * self._federation.corpus.x).sum(0)
        optimum /= 1 + self._problem.experiment.local.weight_decay
        return float(np.sqrt(((state.weights.parameters.cpu().numpy() - optimum) ** 2).sum()))
