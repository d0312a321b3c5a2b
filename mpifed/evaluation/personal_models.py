"""Each client's own model on its own held-out samples. It is scored at its home, where its state already is."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from mpifed.algorithms.weighting import normalizers
from mpifed.evaluation.chunks import Chunks
from mpifed.evaluation.cross_entropy import cross_entropy_columns, cross_entropy_row
from mpifed.evaluation.metrics import Metrics, metric_columns
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.tally import Sums, Tally
from mpifed.models.model import Buffers
from mpifed.ragged import Array, Groups
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class PersonalModels(Scorer):
    """Clients that still have the global model are scored together, and a model that has not changed only once."""

    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        super().__init__(worker)
        federation, task, self._clients = self.setup.federation, self.setup.model.task, clients
        sets = {"personal": federation.test, "personal_validation": federation.validation}
        self._sets = {name: groups for name, groups in sets.items() if len(groups.rows)}
        self.columns = {key: column for name in self._sets for key, column in metric_columns(task, name).items()}
        for name in self._sets:
            self.columns |= cross_entropy_columns(task, name)
        self._is_judged, self._unmeasured = federation.test.sizes + federation.validation.sizes > 0, set[str]()
        self._sums = {name: np.zeros((len(Sums._fields), len(federation.names))) for name in self._sets}
        self._scored_versions = np.full(len(federation.names), -1)

    def fill(self, scores: Scores, state: State) -> None:
        runner, world, versions = self.setup.runner, self.worker.world, self._clients.versions()
        has_own = self.setup.federation.train.sizes > 0 if runner.adapts else versions > 0
        own = np.flatnonzero(self._is_judged & has_own & (versions != self._scored_versions))
        order = np.concatenate([own, np.flatnonzero(self._is_judged & ~has_own)])
        chunks, metrics, tallies = {}, {}, {}
        for name, groups in self._sets.items():
            sizes = groups.sizes[order]
            chunks[name] = Chunks(
                self.worker, Groups(groups.rows_of(order), np.r_[sizes[: len(own)], sizes[len(own) :].sum()])
            )
            metrics[name] = Metrics(chunks[name], name, self._unmeasured)
            tallies[name] = Tally(chunks[name], metrics[name], sizes)
        with world.together(self.worker.listen):
            for name, tally in tallies.items():
                shared = chunks[name].by_group.rows_of(np.array([len(own)]))
                tally.add_with(shared[world.rank :: world.size], state.weights)
            for groups_of_block, models, buffers in self._models(state, own):
                for name, tally in tallies.items():
                    by_group = chunks[name].by_group
                    which = np.repeat(np.arange(len(models)), by_group.sizes[groups_of_block])
                    tally.add(by_group.rows_of(groups_of_block), models, buffers, which)
        for name, tally in tallies.items():
            tally.reduce()
            tally.check_outputs(state.clock.round)
            self._sums[name][:, order] = tally.by_client()
            sums = Sums(*self._sums[name])
            scores.row.update({key: float(mean) for key, mean in sums.total().means(name).items()})
            scores.row.update(cross_entropy_row(self.setup.model.task, name, sums.total()) | metrics[name].row())
            scores.by_client.update(sums.means(name) if name == "personal" else {})
        if runner.keeps_whole_models and not self.setup.model.task.metrics:
            self._scored_versions = versions

    def _models(self, state: State, clients: Array) -> Iterator[tuple[Array, Tensor, Buffers]]:
        """Of those at home here, some at a time, with their places among `clients`."""
        setup, mine = self.setup, np.flatnonzero(self._clients.home(clients) == self.worker.world.rank)
        jobs = setup.schedule.workload.personal_jobs(state.clock.round, clients).take(mine)
        found = normalizers(setup.experiment, setup.runner.algorithm, jobs)
        blocks = self.worker.blocks(state, jobs, found, np.arange(len(jobs)), self._clients.at_home)
        for block, models in setup.runner.personalize(blocks):
            yield mine[block.members.places], models, block.personal_buffers()
