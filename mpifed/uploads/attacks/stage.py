"""Byzantine clients. They keep the honest clock and honest buffers, and lie about their update."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mpifed.algorithms.base import Update
from mpifed.algorithms.block import Block
from mpifed.algorithms.weighting import divisors
from mpifed.data.federation import Federation
from mpifed.experiment.schema import Experiment
from mpifed.experiment.uploads import GaussianAttack
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, generator
from mpifed.uploads.attacks.attackers import byzantine_clients
from mpifed.uploads.stage import Stage

_ALIE_DEVIATIONS, _IPM_FACTOR = 1.5, -2.0
_MAGNIFIED = 2.0**24
"""Squares of small updates would vanish below an exact sum's unit."""


class Attack(Stage):
    """Sends -u. Subclasses forge something else."""

    def __init__(self, experiment: Experiment, is_byzantine: Array) -> None:
        self.experiment, self.is_byzantine = experiment, is_byzantine

    def forged(self, u: Tensor, keys: Array) -> Tensor:
        """For some clients, with a row and a key for each."""
        return -u

    def client(self, update: Update, block: Block) -> Update:
        if not len(rows := np.flatnonzero(self.is_byzantine[block.clients])):
            return update
        delta, scales = update.delta.clone(), self.divisors(block)[rows]
        forged = self.forged(
            delta[rows] / scales.to(delta.dtype), derive(block.members.jobs["key"][rows], Purpose.BYZANTINE)
        )
        delta[rows] = (forged * scales.to(forged.dtype)).to(delta.dtype)
        return replace(update, delta=delta)

    def divisors(self, block: Block) -> Tensor:
        return torch.tensor(divisors(self.experiment, block.members.normalizers)[:, None], device=block.start.device)


class Gaussian(Attack):
    def __init__(self, experiment: Experiment, is_byzantine: Array, sigma: float) -> None:
        super().__init__(experiment, is_byzantine)
        self._sigma = sigma

    def forged(self, u: Tensor, keys: Array) -> Tensor:
        noise = np.array([generator(key).standard_normal(u.shape[1]) for key in keys.tolist()])
        return torch.from_numpy(noise * self._sigma).to(u.device)


class Collusion(Attack):
    """ALIE (Baruch, Baruch and Goldberg, 2019) and IPM (Xie, Koyejo and Gupta, 2019) first see all honest updates."""

    def __init__(self, experiment: Experiment, is_byzantine: Array, parameters: Tensor) -> None:
        super().__init__(experiment, is_byzantine)
        self._parameters, self._forged = parameters, parameters

    def waves(self, clients: Array, places: Array, reducer: Reducer) -> Iterator[Array]:
        lies = self.is_byzantine[clients]
        honest = int((~lies).sum())
        self._sums = [ExactSum(len(self._parameters), honest, self._parameters.device) for _ in range(2)]
        self._overflows = torch.zeros(1, dtype=torch.int64)
        yield places[~lies[places]]

        ExactSum.reduce(self._sums, reducer, beside=[self._overflows])
        total, squares = (exact.value() / _MAGNIFIED for exact in self._sums)
        mean = total / max(honest, 1)
        deviation = ((squares - total * mean).clamp(min=0) / (honest - 1)).sqrt() if honest > 1 else 0
        is_alie = self.experiment.byzantine.kind == "alie"
        self._forged = mean + _ALIE_DEVIATIONS * deviation if is_alie else _IPM_FACTOR * mean
        if self._overflows:
            self._forged.fill_(torch.inf)
        yield places[lies[places]]

    def forged(self, u: Tensor, keys: Array) -> Tensor:
        return self._forged

    def client(self, update: Update, block: Block) -> Update:
        if not self.is_byzantine[block.clients].any():
            u = update.delta / self.divisors(block)
            for exact, terms in zip(self._sums, (u, u * u), strict=True):
                self._overflows += int(np.isinf(exact.add(terms, np.full(len(u), _MAGNIFIED))).any())
        return super().client(update, block)


def make_attack(experiment: Experiment, federation: Federation, parameters: Tensor) -> list[Stage]:
    """Flipped labels need no stage."""
    settings, flags = experiment.byzantine, byzantine_clients(experiment, federation)
    if settings.kind == "none" and (settings.count or settings.clients):
        logging.getLogger(__name__).warning("Nobody attacks, because byzantine.kind is none.")
    if isinstance(settings, GaussianAttack):
        return [Gaussian(experiment, flags, settings.sigma)]
    if settings.kind in ("alie", "ipm"):
        return [Collusion(experiment, flags, parameters)]
    return [Attack(experiment, flags)] if settings.kind == "sign_flip" else []
