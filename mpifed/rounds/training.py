"""One rank's share of a round's local training."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import Weighting
from mpifed.parallel.placement import place
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.blocks import Blocks
from mpifed.rounds.client_states import ClientState, ClientStates
from mpifed.rounds.problem import Problem
from mpifed.rounds.state import State
from mpifed.rounds.totals import Totals
from mpifed.rounds.vetting import compare_with_alone, vetted_train
from mpifed.schedule.jobs import USED, RoundPlan, durations

_NAP_SECONDS = 0.02


class Training:
    """Made on all ranks at once, since it borrows the state of this rank's clients from their homes."""

    def __init__(self, problem: Problem, blocks: Blocks, world: World, clients: ClientStates, plan: RoundPlan) -> None:
        self._algorithm, self._blocks, self._clients, self._plan = problem.algorithm, blocks, clients, plan
        jobs, used = plan.jobs, plan.jobs["status"] == USED
        costs = jobs["steps"] * blocks.tools.feed.widths(jobs) * used
        ranks = place(jobs["client"], costs, len(problem.federation.names), world.size)
        self._is_mine, self._mine = ranks == world.rank, np.flatnonzero(ranks[used] == world.rank)
        self._borrowed = clients.borrow(plan.used["client"], ranks[used]) if self._algorithm.client_state else {}
        self._is_users = problem.experiment.algorithm.kind == "python"
        self._new_states: dict[int, ClientState] = {}

    def run(self, state: State, weighting: Weighting) -> Totals:
        model, jobs, mine, number = self._blocks.tools.model, self._plan.used, self._mine, self._plan.end.round
        totals = Totals(state.weights, self._algorithm.server_state, len(jobs))
        spot_check_due = self._is_users and number.bit_count() == 1  # ever more rarely, so that it costs nothing
        for within, block, update in self._trained(state, weighting, mine):
            places = mine[within]
            totals.add(places, update, weighting.coefficients[places], block.mean_losses())
            if model.has_buffers:
                downloaded = state.downloaded_in(int(jobs["started"][places[0]])).buffers
                totals.add_buffers(places[0], downloaded, model.read_buffers(), weighting.cohort.weights[places[0]])
            self._keep(block.clients, {**update.state, **block.kept_buffers})
            if spot_check_due and len(places) > 1:
                spot_check_due, (_, _, alone) = False, next(self._trained(state, weighting, places[-1:]))
                compare_with_alone(self._algorithm, update.delta[-1], alone.delta[0])
        return totals

    def wait_out_delays(self, fraction: float, poll: Callable[[], None]) -> None:
        """This rank's clients work side by side, so it waits for the slowest."""
        until = time.monotonic() + fraction * durations(self._plan.jobs[self._is_mine]).max(initial=0)
        while (left := until - time.monotonic()) > 0:
            poll()
            time.sleep(min(left, _NAP_SECONDS))

    def send_state_home(self) -> None:
        if self._algorithm.client_state:
            self._clients.give_back(self._new_states)

    def _trained(self, state: State, weighting: Weighting, places: Array) -> Iterator[tuple[Array, Block, Update]]:
        jobs, normalizers = self._plan.used[places], weighting.cohort.normalizers[places]
        train = partial(vetted_train, self._algorithm)
        return self._blocks.apply(train, state, jobs, normalizers, lambda client: self._borrowed.get(client, {}))

    def _keep(self, clients: Array, state: Mapping[str, Tensor]) -> None:
        arrays = {name: rows.detach().cpu().numpy() for name, rows in state.items()}
        for row, client in enumerate(clients.tolist() if arrays else ()):
            self._new_states[client] = {name: np.array(rows[row]) for name, rows in arrays.items()}
