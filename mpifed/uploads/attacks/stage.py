"""The stages that replace the attackers' updates by forged ones."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import divisors
from mpifed.data.federation import Federation
from mpifed.experiment import registry
from mpifed.experiment.schema import Experiment
from mpifed.experiment.traits import Trait
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.uploads.attacks.attackers import byzantine_clients
from mpifed.uploads.attacks.base import CollusionAttack, UpdateAttack
from mpifed.uploads.stage import Stage

log = logging.getLogger(__name__)

_MAGNIFICATION = 2.0**24
"""Without it, the squares of small updates would vanish below an exact sum's unit."""


def attack_stages(experiment: Experiment, federation: Federation, parameters: Tensor) -> list[Stage]:
    """Return the stage that the experiment's attack needs, if any. An attack on the labels needs none."""
    settings = experiment.byzantine
    if not experiment.has(Trait.ATTACKS):
        if settings.count or settings.clients:
            log.warning(f"Nobody attacks, because byzantine.kind is {settings.kind}.")
        return []
    attack = registry.part("byzantine", settings.kind)(settings)
    is_byzantine = byzantine_clients(experiment, federation)
    if experiment.has(Trait.COPIES_UPDATES):
        return [CollusionStage(attack, experiment, is_byzantine, parameters)]
    if experiment.has(Trait.FORGES_UPDATES):
        return [UpdateAttackStage(attack, experiment, is_byzantine)]
    return []


class _ForgingStage(Stage, ABC):
    """Replaces each attacker's Delta by the one whose normalized update is the forged one."""

    def __init__(self, experiment: Experiment, is_byzantine: Array) -> None:
        self._experiment = experiment
        self._is_byzantine = is_byzantine

    def apply(self, update: Update, block: Block) -> Update:
        attackers = np.flatnonzero(self._is_byzantine[block.clients])
        if not len(attackers):
            return update
        delta = update.delta.clone()
        scales = self._divisors(block)[attackers]
        keys = derive(block.members.jobs["key"][attackers], Purpose.BYZANTINE)
        forged = self._forge(delta[attackers] / scales.to(delta.dtype), keys)
        delta[attackers] = (forged * scales.to(forged.dtype)).to(delta.dtype)
        return replace(update, delta=delta)

    @abstractmethod
    def _forge(self, updates: Tensor, keys: Array) -> Tensor:
        """Return a row for each of a block's attackers, or one vector for all of them."""

    def _divisors(self, block: Block) -> Tensor:
        """Return what each client's Delta is divided by to give u, as a column."""
        column = divisors(self._experiment, block.members.normalizers)[:, None]
        return torch.tensor(column, device=block.start.device)


class UpdateAttackStage(_ForgingStage):
    """Lets each attacker forge its own update."""

    def __init__(self, attack: UpdateAttack, experiment: Experiment, is_byzantine: Array) -> None:
        super().__init__(experiment, is_byzantine)
        self._attack = attack

    def _forge(self, updates: Tensor, keys: Array) -> Tensor:
        return self._attack.forge(updates, keys)


class CollusionStage(_ForgingStage):
    """Trains the honest clients in a first wave, so that the attackers of the second know their updates."""

    _honest: "_Moments"
    _forged: Tensor

    def __init__(self, attack: CollusionAttack, experiment: Experiment, is_byzantine: Array, like: Tensor) -> None:
        """`like` has the size and the device of an update."""
        super().__init__(experiment, is_byzantine)
        self._attack = attack
        self._like = like

    def waves(self, clients: Array, places: Array, reducer: Reducer) -> Iterator[Array]:
        is_attacker = self._is_byzantine[clients]
        self._honest = _Moments(int((~is_attacker).sum()), self._like)
        yield places[~is_attacker[places]]

        mean, deviation = self._honest.reduce(reducer)
        self._forged = self._attack.forge(mean, deviation)
        if self._honest.has_overflowed:
            self._forged.fill_(torch.inf)
        yield places[is_attacker[places]]

    def apply(self, update: Update, block: Block) -> Update:
        # A block belongs to one wave, so its clients are all honest or all attackers.
        if self._is_byzantine[block.clients].any():
            return super().apply(update, block)
        self._honest.add(update.delta / self._divisors(block))
        return update

    def _forge(self, updates: Tensor, keys: Array) -> Tensor:
        return self._forged


class _Moments:
    """The mean and the sample deviation of `count` vectors, from exact sums that no rank count can change."""

    def __init__(self, count: int, like: Tensor) -> None:
        self._count = count
        self._sum = ExactSum(len(like), count, like.device)
        self._sum_of_squares = ExactSum(len(like), count, like.device)
        self._overflows = torch.zeros(1, dtype=torch.int64)

    @property
    def has_overflowed(self) -> bool:
        return bool(self._overflows)

    def add(self, rows: Tensor) -> None:
        weights = np.full(len(rows), _MAGNIFICATION)
        norms = self._sum.add(rows, weights)
        norms_of_squares = self._sum_of_squares.add(rows * rows, weights)
        if np.isinf(norms).any() or np.isinf(norms_of_squares).any():
            self._overflows += 1

    def reduce(self, reducer: Reducer) -> tuple[Tensor, Tensor]:
        """On all ranks together, return the mean and the deviation. Each is 0 where there are too few vectors."""
        ExactSum.reduce([self._sum, self._sum_of_squares], reducer, beside=[self._overflows])
        total = self._sum.value() / _MAGNIFICATION
        squares = self._sum_of_squares.value() / _MAGNIFICATION
        mean = total / max(self._count, 1)
        if self._count < 2:
            return mean, torch.zeros_like(mean)
        variance = (squares - total * mean).clamp(min=0) / (self._count - 1)
        return mean, variance.sqrt()
