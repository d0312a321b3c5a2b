"""The runner of a user's algorithm. Each mistake that it catches would otherwise give wrong numbers in silence."""

import copy
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, ServerView, Update, overrides
from mpifed.algorithms.block import Block
from mpifed.algorithms.delivery import Delivery
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.users.charging import CostsGuard, GradientAllowance, check_declared_costs
from mpifed.algorithms.users.declared_traits import declared_causes, not_alone
from mpifed.algorithms.users.leak_guard import LeakGuard
from mpifed.algorithms.users.lending import copies, left_unchanged, lending_copies
from mpifed.algorithms.users.replaying import Call, differ, replay
from mpifed.algorithms.users.results import checked_coefficients, checked_server_state, checked_tensor, checked_update
from mpifed.algorithms.users.state_guard import StateGuard
from mpifed.errors import BadInput
from mpifed.experiment.local import SolverSettings
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, global_state, seed_globals, seeded_globally
from mpifed.schedule.jobs import ClockState
from mpifed.user_code.copying import copy_of
from mpifed.user_code.watching import SpotChecks

log = logging.getLogger(__name__)
T = TypeVar("T")

# These key the draws that all ranks make alike.
_IN_COEFFICIENTS = 0
_IN_SERVER_STEP = 1
_IN_INITIAL_STATE = 2
# With a job's key, this keys the draws of `receive`. `Block.noise` counts from 1.
_IN_RECEIVE = 0


class VettedRunner(Runner):
    """Keys the algorithm's random draws, and checks its results, its costs, its state and that it keeps rows apart."""

    is_users = True

    def __init__(
        self, algorithm: Algorithm, seed: int, finetune_steps: int | None, adds_noise: bool, clients: int
    ) -> None:
        super().__init__(algorithm, finetune_steps, clients)
        check_declared_costs(algorithm)
        self._seed = seed
        self._name = type(algorithm).__name__
        self._allowance = GradientAllowance(algorithm)
        self._costs_guard = CostsGuard(algorithm) if overrides(algorithm, "costs") else None
        self._state_guard = StateGuard(algorithm)
        self._leak_guard = LeakGuard(algorithm) if adds_noise else None
        self.step_may_fail_alone = self._leak_guard is not None and self._leak_guard.watches_server_step
        self._row_checks = SpotChecks()
        self._takes_clients_singly = False
        self._trains_alone = Trait.TRAINS_ALONE in declared_causes(algorithm)

    def begin_launch(self, clock: ClockState, ranks: int) -> None:
        self._state_guard.begin_launch(ranks, is_resumed=clock.round > 0)

    def block_key(self, solver: SolverSettings, started: int) -> float:
        return started  # the algorithm may look at block.round

    def coefficients(self, cohort: Cohort, round_number: int) -> Array:
        self._seed_all_ranks_alike(round_number, _IN_COEFFICIENTS)
        self._state_guard.cohort = cohort

        def on_a_copy(algorithm: Algorithm) -> object:
            return algorithm.coefficients(copy.deepcopy(cohort))

        with self._state_guard.watching("coefficients", on_a_copy):
            result = on_a_copy(self.algorithm)
        coefficients = checked_coefficients(result, cohort, round_number)
        if self._trains_alone and coefficients.any():
            cure = f"Return zeros from {self._name}.coefficients"
            raise not_alone(self.algorithm, "its updates move the global model", cure)
        return coefficients

    def train(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Update]]:
        self._state_guard.raise_deferred_refusal()
        return self._keeping_clients_apart("train", self._train, blocks)

    def personalize(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Tensor]]:
        return self._keeping_clients_apart("personalize", self._personalize, blocks)

    def _given_server_state(self, parameters: Tensor) -> Mapping[str, Tensor]:
        with seeded_globally(derive(self._seed, Purpose.ALGORITHM, 0, _IN_INITIAL_STATE)):
            result = self.algorithm.initial_server_state(parameters.clone(), self._clients)
        return checked_server_state(result, self.algorithm)

    def _receive(self, delivery: Delivery) -> Update:
        """Hand the updates over one at a time, so that none can depend on who shares its rank."""
        updates = [self._receive_one(delivery._alone(row)) for row in range(len(delivery.delta))]
        names = {(*update.state, "/", *update.sums, "/", *update.records) for update in updates}
        if len(names) > 1:
            raise BadInput(f"{self._name}.receive should return the same names for every update. Fix it.")
        return Update(
            delta=torch.cat([update.delta for update in updates]),
            state=_joined([update.state for update in updates]),
            sums=_joined([update.sums for update in updates]),
            records=_joined([{name: rows.flatten() for name, rows in update.records.items()} for update in updates]),
        )

    def _receive_one(self, delivery: Delivery) -> Update:
        (key,) = delivery._block.members.jobs["key"].tolist()
        seed_globals(derive(key, Purpose.ALGORITHM, _IN_RECEIVE))

        def on_copies(algorithm: Algorithm) -> object:
            own = replace(delivery._alone(0), parameters=delivery.parameters.clone(), server=copies(delivery.server))
            with lending_copies(own._block):
                given = [own.delta, own.start, own.parameters, *own.server.values()]
                with left_unchanged(given, f"{self._name}.receive changed a tensor of its delivery"):
                    return algorithm.receive(own)

        with self._state_guard.watching("receive", on_copies):
            result = on_copies(self.algorithm)
        if self._costs_guard:
            self._costs_guard.check()
        return checked_update(result, self.algorithm, "receive", delivery.start, delivery.server)

    def _server_step(self, update: Tensor, view: ServerView) -> Tensor:
        def on_copies(algorithm: Algorithm) -> object:
            own_view = copy.deepcopy(view)
            return algorithm.server_step(update.clone(), own_view), own_view.server

        sees_view = overrides(self.algorithm, "server_step")
        method = "server_step" if sees_view else "finish"
        given = view.with_own_arrays() if sees_view else view
        guarding_model = left_unchanged([given.parameters], f"{self._name}.server_step changed view.parameters")
        self._seed_all_ranks_alike(view.round, _IN_SERVER_STEP)
        guarding_privacy = self._leak_guard.around_server_step(method) if self._leak_guard else nullcontext()
        with guarding_privacy, self._state_guard.watching(method, on_copies), guarding_model:
            result = self.algorithm.server_step(update, given)
        if lost := self._stored_names.keys() - view.server.keys():
            raise BadInput(f"{self._name}.{method} removed {min(lost)!r} from the server's state. Leave it there.")
        return checked_tensor(result, f"{self._name}.{method}", update, "its update")

    def _train(self, block: Block) -> Update:
        block.gradients_taken[:] = 0  # a job that is trained again for a check is charged once
        with self._watching("train", block):
            result = self.algorithm.train(block)
            self._allowance.check(block.members.jobs, block.gradients_taken)
        if self._costs_guard:
            self._costs_guard.check()
        if self._leak_guard:
            self._leak_guard.check_training(self._call_on_client("train", block, 0))
        if self._trains_alone and block.has_changed_shared_buffers():
            raise not_alone(self.algorithm, "changes the global model's buffers", "Train within block.own_buffers()")
        return checked_update(result, self.algorithm, "train", block.start, block.server)

    def _personalize(self, block: Block) -> Tensor:
        with self._watching("personalize", block):
            result = self.personal_models(block)
        return checked_tensor(result, f"{self._name}.personalize", block.start, "block.start")

    @contextmanager
    def _watching(self, method: str, block: Block) -> Iterator[None]:
        """Guard the algorithm's state, and the tensors that the block shares with others."""
        fault = f"{self._name}.{method} changed block.start or block.server"
        with (
            self._state_guard.watching(method, self._call_on_client(method, block, 0)),
            lending_copies(block),
            left_unchanged([block.start, *block.server.values()], fault),
        ):
            yield

    def _keeping_clients_apart(
        self, method: str, work: Callable[[Block], T], blocks: Iterable[Block]
    ) -> Iterator[tuple[Block, T]]:
        """Yield each block with the result of `work` on it.

        Who shares a block depends on the number of ranks. So once `work` is seen to draw random numbers or to mix a
        block's rows, its result is thrown away, and it gets one client at a time from then on.
        """
        for block in blocks:
            if not self._takes_clients_singly:
                is_checked = len(block.clients) > 1 and self._row_checks.is_due(method)
                twin = copy_of(self.algorithm) if is_checked else None
                random_state = global_state()
                result = work(block)
                has_drawn = global_state() != random_state
                if not has_drawn and (twin is None or not self._mixes_rows(method, twin, block, result)):
                    yield block, result
                    continue
                self._takes_clients_singly = True

            for row, key in enumerate(block.members.jobs["key"].tolist()):
                seed_globals(derive(key, Purpose.ALGORITHM))
                alone = block.alone(row)
                yield alone, work(alone)

    def _mixes_rows(self, method: str, twin: Algorithm, block: Block, result: object) -> bool:
        """Return whether a client's result differs when it is alone. Refuse that if earlier blocks have passed."""

        def differs_alone(row: int) -> bool:
            return differ(result, replay(self._call_on_client(method, block, row), twin), row)

        # The first row has the most steps and the last the fewest, so either may hide a maximum or a minimum.
        if not (differs_alone(len(block.clients) - 1) or differs_alone(0)):
            return False
        fault = f"{self._name}.{method} gives a client another update alone than in a block"
        cure = "Take norms, means and the like with dim=1"
        # A GPU rounds by the size of the block, which many steps can magnify. So there it may be no fault.
        if self._row_checks.calls(method) > 1 and block.start.is_cpu:
            raise BadInput(
                f"{fault}, so the rounds so far may depend on the number of ranks. "
                f'{cure}, or set run.engine = "single", and start again.'
            )
        log.warning(f"{fault}, so it gets one client at a time, which is slower. {cure}.")
        return True

    def _call_on_client(self, method: str, block: Block, row: int) -> Call:
        """Return the call that repeats `train` or `personalize` for one client of the block."""

        def call(twin: Algorithm) -> object:
            alone = block.alone(row)
            with lending_copies(alone):
                if method == "train":
                    return twin.train(alone)
                return Runner(twin, self._finetune_steps).personal_models(alone)

        return call

    def _seed_all_ranks_alike(self, round_number: int, use: int) -> None:
        seed_globals(derive(self._seed, Purpose.ALGORITHM, round_number, use))


def _joined(pieces: list[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
