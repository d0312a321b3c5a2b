"""Each client's own model on its own held-out samples. It is scored at its home, where its state already is."""

from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from mpifed.algorithms.weighting import normalizers
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.measure import Measure, Scores
from mpifed.evaluation.metrics import metric_columns
from mpifed.evaluation.tally import Tally
from mpifed.models.model import Buffers
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class PersonalModels(Measure):
    def __init__(self, worker: Worker, listen: Callable[[], object], clients: ClientStates) -> None:
        super().__init__(worker, listen)
        self._federation, self._clients = self.problem.federation, clients
        sets = {"personal": self._federation.test, "personal_validation": self._federation.validation}
        self._sets = {name: Chunks(worker, groups) for name, groups in sets.items() if len(groups.rows)}
        task = self.problem.model.task
        self.columns = {key: column for name in self._sets for key, column in metric_columns(task, name).items()}

    def fill(self, scores: Scores, state: State) -> None:
        tallies = {
            name: Tally(chunks, name, self._federation.test.sizes if name == "personal" else None)
            for name, chunks in self._sets.items()
        }
        with self.worker.world.together(self.listen):
            for clients, models, buffers, which in self._models(state):
                for name, chunks in self._sets.items():
                    numbers, each = chunks.by_group.rows_of(clients), chunks.by_group.sizes[clients]
                    tallies[name].add(numbers, models, buffers, np.repeat(which, each))
        for name, tally in tallies.items():
            tally.reduce()
            scores.row[f"{name}_loss"], scores.row[f"{name}_accuracy"] = tally.loss(), tally.accuracy()
            if (by_client := tally.accuracy_by_client()) is not None:
                scores.by_client["personal_accuracy"] = by_client
            scores.row.update(tally.metrics.row())

    def _models(self, state: State) -> Iterator[tuple[Array, Tensor, Buffers, Array]]:
        """Some clients, some models, and the row of each client's. Without training samples, it is the global one."""
        problem, federation = self.problem, self._federation
        judged = np.flatnonzero(federation.test.sizes + federation.validation.sizes)
        trains, at_home = federation.train.sizes[judged] > 0, self._clients.home(judged) == self.worker.world.rank
        idle = judged[at_home & ~trains]
        yield idle, state.weights.parameters[None], state.weights.buffers.repeated(1), np.zeros_like(idle)

        jobs = problem.schedule.workload.assign(state.clock.round + 1, judged[trains])[at_home[trains]]
        jobs["key"], jobs["steps"] = derive(jobs["key"], Purpose.PERSONAL), np.maximum(jobs["steps"], 1)
        found = normalizers(problem.experiment, problem.runner.algorithm, jobs)
        blocks = self.worker.blocks(state, jobs, found, np.arange(len(jobs)), self._clients.at_home)
        for block, models in problem.runner.personalize(blocks):
            yield block.members.jobs["client"], models, block.personal_buffers(), np.arange(len(models))
