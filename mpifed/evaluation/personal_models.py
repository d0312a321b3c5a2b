"""Scoring each client's own model on its own held-out samples."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from torch import Tensor

from mpifed import ragged
from mpifed.algorithms.block import Block, ClientState
from mpifed.algorithms.weighting import normalizers
from mpifed.capacity.portion import Portion
from mpifed.evaluation.chunks import ChunkModels, Chunks
from mpifed.evaluation.columns import mean_scores, optional_columns
from mpifed.evaluation.score_sums import ScoreSums
from mpifed.evaluation.scorer import Scorer, Scores
from mpifed.evaluation.tally import Tally
from mpifed.evaluation.user_metrics import UserMetrics
from mpifed.models.model import Buffers
from mpifed.ragged import Array, Groups
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class PersonalModelScorer(Scorer):
    """Scores each client on its home rank, where its state already is.

    A federation may have far more clients than have trained lately. So the clients that still have the global model
    are scored together, and a client's model that has not changed is not scored again.
    """

    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        super().__init__(worker)
        federation = self.setup.federation
        population = len(federation.names)
        sets = {"personal": federation.test, "personal_validation": federation.validation}

        self._clients = clients
        self._sets = {name: groups for name, groups in sets.items() if len(groups.rows)}
        self._has_samples = federation.test.sizes + federation.validation.sizes > 0
        self._sums = {name: np.zeros((len(ScoreSums._fields), population)) for name in self._sets}
        """Every client's latest sums on each set."""
        self._scored_versions = np.full(population, -1)
        self._failed_columns: set[str] = set()
        self.columns = optional_columns(self.setup.model.task, self._sets)

    def score(self, state: State) -> Scores:
        task = self.setup.model.task
        versions = self._clients.versions()
        with_own, with_global = self._clients_to_score(versions)
        evaluations = {
            name: _SetEvaluation(self.worker, name, samples, with_own, with_global, self._failed_columns)
            for name, samples in self._sets.items()
        }

        world = self.worker.world
        at_home = np.flatnonzero(self._clients.home(with_own) == world.rank)
        with world.together(self.worker.listen):
            for evaluation in evaluations.values():
                evaluation.add_global_model(state)
            for block, models in personal_models(self.worker, state, with_own, at_home, self._clients.at_home):
                groups = at_home[block.members.places]
                buffers = block.personal_buffers()
                portions = self.setup.capacity.portions(block.members.jobs)
                for evaluation in evaluations.values():
                    evaluation.add_own_models(groups, models, buffers, portions)

        scores = Scores()
        for name, evaluation in evaluations.items():
            evaluation.tally.allreduce()
            evaluation.tally.check_outputs(state.clock.round)
            self._sums[name][:, evaluation.clients] = evaluation.tally.by_client()
            sums = ScoreSums(*self._sums[name])
            scores.row.update(mean_scores(task, name, sums.total()))
            scores.row.update(evaluation.metrics.row())
            if name == "personal":
                scores.by_client.update(sums.means(name))

        # Other personal models change with the global one, and a user's metric needs every client's outputs.
        if self.setup.runner.keeps_whole_models and not task.metrics:
            self._scored_versions = versions
        return scores

    def _clients_to_score(self, versions: Array) -> tuple[Array, Array]:
        """Return the clients whose own models have not been scored yet, and those that have the global model."""
        # An algorithm that adapts the global model gives a model of its own even to a client that has never trained.
        all_have_own = self.setup.runner.adapts or self.setup.topology.personalizes or self.setup.capacity.levels
        has_own = self.setup.federation.train.sizes > 0 if all_have_own else versions > 0
        is_new = versions != self._scored_versions
        return np.flatnonzero(self._has_samples & has_own & is_new), np.flatnonzero(self._has_samples & ~has_own)


class _SetEvaluation:
    """One evaluation of one set. Each client with its own model is a group of chunks, and the others are one more."""

    def __init__(
        self, worker: Worker, name: str, samples: Groups, with_own: Array, with_global: Array, failed_columns: set[str]
    ) -> None:
        self.clients = np.concatenate([with_own, with_global])
        group_sizes = np.append(samples.sizes[with_own], samples.sizes[with_global].sum())
        self._global_group = len(with_own)
        self._chunks = Chunks(worker, Groups(samples.rows_of(self.clients), group_sizes))
        self.metrics = UserMetrics(self._chunks, name, failed_columns)
        self.tally = Tally(self._chunks, self.metrics, samples.sizes[self.clients])

    def add_global_model(self, state: State) -> None:
        """Score this rank's share of the clients that have the global model."""
        world = self._chunks.worker.world
        numbers = self._chunks.by_group.rows_of(np.array([self._global_group]))
        self.tally.add_with_one_model(numbers[world.rank :: world.size], state.weights)

    def add_own_models(self, groups: Array, models: Tensor, buffers: Buffers, portions: Sequence[Portion]) -> None:
        """Score some clients, each with its row of the models. `groups` are their places among those with their own."""
        by_group = self._chunks.by_group
        model_of_chunk = ragged.owners(by_group.sizes[groups])
        self.tally.add(by_group.rows_of(groups), ChunkModels(models, buffers, model_of_chunk, portions))


def personal_models(
    worker: Worker, state: State, clients: Array, places: Array, state_of: Callable[[int], ClientState]
) -> Iterator[tuple[Block, Tensor]]:
    """Yield `clients[places]` in blocks, each with its clients' own parameters.

    An algorithm may train to personalize. So each client gets a job, which the clock does not charge for.
    """
    setup = worker.setup
    jobs = setup.policy.workload.personal_jobs(state.clock, clients).take(places)
    job_normalizers = normalizers(setup.experiment, setup.runner.algorithm, jobs)
    blocks = worker.blocks(state, jobs, job_normalizers, np.arange(len(jobs)), state_of)
    return setup.runner.personalize(blocks)
