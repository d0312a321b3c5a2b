"""The results that one rank has trained ahead of their rounds.

They are only a cache, which no checkpoint has. A job whose result is missing is trained in the round that uses it, from
the version in `State.older`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import normalizers
from mpifed.errors import Interrupted, lacks_memory
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientStates
from mpifed.rounds.state import State
from mpifed.rounds.worker import Worker


class HeldResults:
    """Holds each job's update, with the state that it leaves on its client, or else the error that it raised."""

    def __init__(self, worker: Worker, clients: ClientStates) -> None:
        self._setup = worker.setup
        self._worker = worker
        self._clients = clients
        self._stages_ahead, self._stages_in_the_round = worker.setup.pipeline.split_before_waves()
        self._results: dict[int, tuple[Block, Update] | Exception] = {}
        """By the job's key."""

    def __len__(self) -> int:
        return len(self._results)

    def has(self, jobs: Array) -> Array:
        """Flag the jobs whose results are here."""
        return np.array([key in self._results for key in jobs["key"].tolist()], bool)

    def train(self, state: State, jobs: Array) -> None:
        """Train the jobs, and hold what comes of each. A job's error waits for the round that uses the job."""
        error = self._try_training(state, jobs)
        if error is None or lacks_memory(error):
            return

        # One job's error has ended the work of all, so each is tried alone.
        is_explained = False
        for row in np.flatnonzero(~self.has(jobs)):
            own_error = self._try_training(state, jobs[row : row + 1])
            if own_error is not None:
                self._results[int(jobs["key"][row])] = own_error
                is_explained = True
        if not is_explained:
            raise error  # a spot check has found a fault in the user's code, which concerns the whole run

    def hand_in(self, jobs: Array, places: Array) -> Iterator[tuple[Block, Update]]:
        """Yield the results of a round's `jobs[places]` as if they had just been trained, and forget them."""
        for row, key in enumerate(jobs["key"][places].tolist()):
            result = self._results.pop(key)
            if isinstance(result, Exception):
                raise result
            block, update = result
            block.members = replace(block.members, places=places[row : row + 1])
            with self._worker.handing_in():
                yield block, self._stages_in_the_round.apply(update, block)

    def discard(self, jobs: Array) -> None:
        """Forget the results of those jobs, if there are any."""
        for key in jobs["key"].tolist():
            self._results.pop(key, None)

    def clear(self) -> None:
        self._results.clear()

    def _try_training(self, state: State, jobs: Array) -> Exception | None:
        """Hold the jobs' results, up to any error, which is returned."""
        setup = self._setup
        try:
            job_normalizers = normalizers(setup.experiment, setup.runner.algorithm, jobs)
            blocks = self._worker.blocks(state, jobs, job_normalizers, np.arange(len(jobs)), self._clients.borrowed)
            for block, trained in setup.runner.train(blocks):
                update = self._stages_ahead.apply(trained, block)
                for row, key in enumerate(block.members.jobs["key"].tolist()):
                    self._results[key] = (block.trained_row(row), _row_of(update, row))
        except Interrupted:
            raise
        except Exception as error:
            return error
        return None


def _row_of(update: Update, row: int) -> Update:
    """Return a copy of one client's update. A view would keep the whole block's memory."""

    def copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: rows[row : row + 1].clone() for name, rows in tensors.items()}

    delta = update.delta[row : row + 1].clone()
    return Update(delta, copied(update.state), copied(update.sums), copied(update.records))
