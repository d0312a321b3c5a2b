"""Running a user's algorithm. Each mistake that is caught here would otherwise give wrong numbers in silence."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from mpifed import attributes
from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.runner import Runner
from mpifed.errors import BadInput, abridged
from mpifed.experiment.learning import Local
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, global_state, seed_globals

log = logging.getLogger(__name__)
T = TypeVar("T")
_BEYOND_ROUNDING = 1e-3
_COEFFICIENTS, _FINISH = 0, 1


class VettedRunner(Runner):
    def __init__(self, algorithm: Algorithm, seed: int, finetune_steps: int | None) -> None:
        super().__init__(algorithm, finetune_steps)
        self._seed, self._name, self._draws = seed, type(algorithm).__name__, False
        self._chances: Counter[str] = Counter()
        self._warned: set[str] = set()

    def trait(self, solver: Local, started: int) -> float:
        return started  # it may look at block.round

    def coefficients(self, cohort: Cohort, round_number: int) -> Array:
        self._seed_all_ranks_alike(round_number, _COEFFICIENTS)
        own_copy = Cohort(cohort.weights.copy(), cohort.normalizers.copy(), cohort.steps.copy())
        with self._watching_attributes("coefficients"):
            found = np.asarray(self.algorithm.coefficients(own_copy), np.float64)
        if found.shape != cohort.weights.shape or not np.isfinite(found).all():
            raise BadInput(
                f"In round {round_number}, the algorithm's coefficients are not one finite number an update. Fix it."
            )
        return found

    def train(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Update]]:
        for block, update in self._with_keyed_draws(self._train, blocks):
            yield block, update
            if len(block.clients) > 1 and self._is_due("alone"):
                ((_, alone),) = self._with_keyed_draws(self._train, [block.alone(len(block.clients) - 1)])
                if (update.delta[-1] - alone.delta[0]).norm() > _BEYOND_ROUNDING * alone.delta.norm():
                    self._warn(
                        f"{self._name}.train gives a client another update alone than in a block, so the results "
                        "depend on the number of ranks. Take norms, means and the like with dim=1, or set "
                        'run.engine = "single".'
                    )

    def personalize(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Tensor]]:
        return self._with_keyed_draws(self._personalize, blocks)

    def finish(self, update: Tensor, server: dict[str, Tensor], round_number: int) -> Tensor:
        self._seed_all_ranks_alike(round_number, _FINISH)
        with self._watching_attributes("finish"):
            finished = self.algorithm.finish(update, server)
        if not isinstance(finished, Tensor) or finished.shape != update.shape:
            raise BadInput(f"{self._name}.finish should return a tensor shaped like its update. Fix it.")
        return finished.to(update.dtype)

    def _with_keyed_draws(self, work: Callable[[Block], T], blocks: Iterable[Block]) -> Iterator[tuple[Block, T]]:
        """A client's random numbers must be its own. So once `work` is seen to draw, it gets one client at a time."""
        for block in blocks:
            if not self._draws:
                before, result = global_state(), work(block)
                self._draws = global_state() != before
                if not self._draws:
                    yield block, result
                    continue
            for row, key in enumerate(block.members.jobs["key"].tolist()):
                seed_globals(derive(key, Purpose.ALGORITHM))
                yield (alone := block.alone(row)), work(alone)

    def _train(self, block: Block) -> Update:
        with self._leaving_shared_tensors("train", block), self._watching_attributes("train"):
            update = self.algorithm.train(block)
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
        with self._leaving_shared_tensors("personalize", block), self._watching_attributes("personalize"):
            models = self.personal_models(block)
        if not isinstance(models, Tensor) or models.shape != block.start.shape:
            raise BadInput(f"{self._name}.personalize should return a tensor shaped like block.start. Fix it.")
        return models.to(block.start.dtype)

    @contextmanager
    def _leaving_shared_tensors(self, method: str, block: Block) -> Iterator[None]:
        shared = [block.start, *block.server.values()]
        versions = [tensor._version for tensor in shared]
        yield
        if versions != [tensor._version for tensor in shared]:
            raise BadInput(f"{self._name}.{method} changed block.start or block.server in place. Work on a copy.")

    @contextmanager
    def _watching_attributes(self, method: str) -> Iterator[None]:
        before = attributes.snapshot(self.algorithm, "self.") if self._is_due(method) else None
        yield
        if before is not None and (names := attributes.changed(before, attributes.snapshot(self.algorithm, "self."))):
            self._warn(
                f"{self._name}.{method} changes {abridged(names)}, which each rank has for itself and no checkpoint "
                "holds. Unless it is only a cache, keep it in client_state or server_state."
            )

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
