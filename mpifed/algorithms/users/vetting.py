"""Running a user's algorithm. Each mistake that is caught here would otherwise give wrong numbers in silence."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Algorithm, Cohort, ServerView, Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.runner import Runner
from mpifed.algorithms.users.charging import Allowance, check_declared_costs
from mpifed.algorithms.users.replaying import Call, copy_of, differ, replayed, running_values
from mpifed.errors import BadInput, abridged
from mpifed.experiment.local import Local
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, global_state, seed_globals
from mpifed.schedule.jobs import ClockState
from mpifed.user_code import attributes
from mpifed.user_code.state_of_classes import shared_variables, those_read

log = logging.getLogger(__name__)
T = TypeVar("T")
_COEFFICIENTS, _FINISH = 0, 1
_ON_A_BLOCK: dict[str, Callable[[Runner, Block], object]] = {
    "train": lambda runner, block: runner.algorithm.train(block),
    "personalize": Runner.personal_models,
}


class VettedRunner(Runner):
    is_users = True

    def __init__(self, algorithm: Algorithm, seed: int, finetune_steps: int | None) -> None:
        super().__init__(algorithm, finetune_steps)
        check_declared_costs(algorithm)
        self._seed = seed
        self._name = type(algorithm).__name__
        self._allowance = Allowance(self._name, algorithm.gradients_per_step, algorithm.extra_steps)
        self._takes_clients_singly = False
        self._chances: Counter[str] = Counter()
        self._warned: set[str] = set()
        self._unused = copy_of(algorithm)
        """The algorithm as another rank, or a resumed run, gets it."""
        self._changed_attributes: set[str] = set()
        self._cohort: Cohort | None = None
        self._ranks = 1
        self._is_resumed = False
        self._deferred_refusal: BadInput | None = None

    def begin_launch(self, clock: ClockState, ranks: int) -> None:
        self._ranks = ranks
        self._is_resumed = clock.round > 0
        for method in ("coefficients", "personalize"):  # setting up has used their first chances
            del self._chances[method]

    def block_key(self, solver: Local, started: int) -> float:
        return started  # it may look at block.round

    def coefficients(self, cohort: Cohort, round_number: int) -> Array:
        self._seed_all_ranks_alike(round_number, _COEFFICIENTS)
        self._cohort = cohort
        with self._watching_attributes("coefficients", lambda twin: twin.algorithm.coefficients(copy.deepcopy(cohort))):
            own_copy = Cohort(cohort.weights.copy(), cohort.normalizers.copy(), cohort.steps.copy())
            found = np.asarray(self.algorithm.coefficients(own_copy), np.float64)
        if found.shape != cohort.weights.shape or not np.isfinite(found).all():
            raise BadInput(
                f"In round {round_number}, the algorithm's coefficients are not one finite number an update. Fix it."
            )
        return found

    def train(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Update]]:
        if self._deferred_refusal:
            raise self._deferred_refusal
        return self._keeping_clients_apart("train", self._train, blocks)

    def personalize(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Tensor]]:
        return self._keeping_clients_apart("personalize", self._personalize, blocks)

    def server_step(self, update: Tensor, view: ServerView) -> Tensor:
        def on_copies(twin: Runner) -> object:
            own_view = copy.deepcopy(view)
            return twin.algorithm.server_step(update.clone(), own_view), own_view.server

        method = "finish" if type(self.algorithm).server_step is Algorithm.server_step else "server_step"
        version = view.parameters._version
        self._seed_all_ranks_alike(view.round, _FINISH)
        with self._watching_attributes(method, on_copies):
            finished = self.algorithm.server_step(update, view if method == "finish" else view.with_own_arrays())
        if view.parameters._version != version:
            raise BadInput(f"{self._name}.server_step changed view.parameters in place. Work on a copy.")
        if not isinstance(finished, Tensor) or finished.shape != update.shape:
            raise BadInput(f"{self._name}.{method} should return a tensor shaped like its update. Fix it.")
        return finished.to(update.dtype)

    def _keeping_clients_apart(
        self, method: str, work: Callable[[Block], T], blocks: Iterable[Block]
    ) -> Iterator[tuple[Block, T]]:
        """Once `work` is seen to draw random numbers or to mix a block's rows, it gets one client at a time."""
        for block in blocks:
            if not self._takes_clients_singly:
                is_checked = len(block.clients) > 1 and self._is_due(f"{method} alone")
                twin = self._twin(self.algorithm) if is_checked else None
                streams = global_state()
                result = work(block)
                if global_state() == streams and not (twin and self._mixes_rows(method, twin, block, result)):
                    yield block, result
                    continue
                self._takes_clients_singly = True
            for row, key in enumerate(block.members.jobs["key"].tolist()):
                seed_globals(derive(key, Purpose.ALGORITHM))
                alone = block.alone(row)
                yield alone, work(alone)

    def _mixes_rows(self, method: str, twin: Runner, block: Block, result: object) -> bool:
        def differs_alone(row: int) -> bool:
            alone = block.alone(row)
            return differ(result, replayed(twin, None, lambda runner: _ON_A_BLOCK[method](runner, alone)), row)

        # The first row has the most steps and the last the fewest, so either may hide a maximum or a minimum.
        if not (differs_alone(len(block.clients) - 1) or differs_alone(0)):
            return False
        fault = f"{self._name}.{method} gives a client another update alone than in a block"
        cure = "Take norms, means and the like with dim=1"
        # A GPU rounds by the size of the block, which many steps can magnify.
        if self._chances[f"{method} alone"] > 1 and block.start.is_cpu:
            raise BadInput(
                f"{fault}, so the rounds so far may depend on the number of ranks. "
                f'{cure}, or set run.engine = "single", and start again.'
            )
        self._warn(f"{fault}, so it gets one client at a time, which is slower. {cure}.")
        return True

    def _train(self, block: Block) -> Update:
        block.gradients_taken[:] = 0  # a job that is trained again for a check is charged once
        with self._watching("train", block):
            update = self.algorithm.train(block)
            self._allowance.check(block.members.jobs, block.gradients_taken)
        if not isinstance(update, Update):
            raise BadInput(f"{self._name}.train returned a {type(update).__name__}. Return an mpifed.Update.")
        for given, names, member in (
            (update.state, self.client_state, "client_state"),
            (update.sums, self.summed, "server_state"),
            (update.records, self.algorithm.records, "records"),
        ):
            if strays := sorted(given.keys() - set(names)):
                raise BadInput(
                    f"{self._name}.train returned {strays[0]!r}, which is not declared. "
                    f"Add it to {self._name}.{member}."
                )
        vectors_fit = all(rows.shape == block.start.shape for rows in (update.delta, *update.sums.values()))
        if not vectors_fit or any(rows.shape[:1] != block.start.shape[:1] for rows in update.state.values()):
            raise BadInput(
                f"{self._name}.train should return one row a client, with delta and sums shaped like block.start. "
                "Fix it."
            )
        if any(rows.numel() != len(block.start) for rows in update.records.values()):
            raise BadInput(f"{self._name}.train should record one number a client. Fix it.")
        # In a narrower type the coefficients would be rounded too, and NumPy has no bfloat16.
        sums = {name: rows.to(block.start.dtype) for name, rows in update.sums.items()}
        state = {name: rows.float() if rows.dtype == torch.bfloat16 else rows for name, rows in update.state.items()}
        return Update(update.delta.to(block.start.dtype), state, sums, update.records)

    def _personalize(self, block: Block) -> Tensor:
        with self._watching("personalize", block):
            models = self.personal_models(block)
        if not isinstance(models, Tensor) or models.shape != block.start.shape:
            raise BadInput(f"{self._name}.personalize should return a tensor shaped like block.start. Fix it.")
        return models.to(block.start.dtype)

    @contextmanager
    def _watching(self, method: str, block: Block) -> Iterator[None]:
        shared = [block.start, *block.server.values()]
        versions = [tensor._version for tensor in shared]
        with self._watching_attributes(method, lambda twin: _ON_A_BLOCK[method](twin, block.alone(0))):
            yield
        if versions != [tensor._version for tensor in shared]:
            raise BadInput(f"{self._name}.{method} changed block.start or block.server in place. Work on a copy.")

    @contextmanager
    def _watching_attributes(self, method: str, call: Call) -> Iterator[None]:
        """Attributes last for one launch on one rank. Beyond that, they may only be caches."""
        if not self._is_due(method):
            yield
            return
        before = attributes.snapshot(self.algorithm, "self.")
        shared = shared_variables(type(self.algorithm))
        yield
        if changed := attributes.changed(shared, shared_variables(type(self.algorithm))):
            self._refuse_dependence_on_shared_variables(method, call, changed)
        names = attributes.changed(before, attributes.snapshot(self.algorithm, "self."))
        self._changed_attributes.update(names)
        if self._changed_attributes and (self._ranks > 1 or self._is_resumed):
            self._refuse_dependence_on_attributes(method, call)
        elif names:
            self._warn(
                f"{self._name}.{method} changes {abridged(names)}, which no other rank and no checkpoint holds. Unless "
                "it is only a cache, keep it in client_state or server_state, or the run cannot be resumed."
            )

    def _refuse_dependence_on_attributes(self, method: str, call: Call) -> None:
        used, unused = (replayed(self._twin(one), self._cohort, call) for one in (self.algorithm, self._unused))
        if differ(used, unused):
            self._refuse_state(method, sorted(self._changed_attributes))
        # A counter may act only after many rounds, where no comparison would show it.
        elif running := those_read(
            type(self.algorithm), running_values(self._twin(self.algorithm), self._cohort, call)
        ):
            self._refuse_state(method, running)

    def _refuse_dependence_on_shared_variables(self, method: str, call: Call, names: list[str]) -> None:
        """No copy of the algorithm has its own, so the checks themselves would change them."""
        once, again = (replayed(self._twin(self.algorithm), self._cohort, call) for _ in range(2))
        if differ(once, again):
            self._refuse_state(method, names)

    def _refuse_state(self, method: str, names: list[str]) -> None:
        self._deferred_refusal = BadInput(
            f"{self._name}.{method} depends on {abridged(names)}, which changes as the run goes on, and which no other "
            "rank and no checkpoint holds. Keep it in client_state or server_state."
        )
        # Ranks can fail together only in the work on blocks, so a refusal elsewhere waits for the next training.
        if method in _ON_A_BLOCK or self._ranks == 1:
            raise self._deferred_refusal

    def _twin(self, algorithm: Algorithm) -> Runner:
        return Runner(copy_of(algorithm), self._finetune_steps)

    def _seed_all_ranks_alike(self, round_number: int, use: int) -> None:
        seed_globals(derive(self._seed, Purpose.ALGORITHM, round_number, use))

    def _is_due(self, check: str) -> bool:
        """At the 1st, 2nd, 4th, 8th chance and so on, so that checking costs nothing in the long run."""
        self._chances[check] += 1
        return self._chances[check].bit_count() == 1

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
