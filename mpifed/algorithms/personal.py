"""Rules that give each client a model of its own. A block holds training samples only."""

from torch import Tensor

from mpifed.algorithms.averaging import FedAvg, FedNova
from mpifed.algorithms.base import Algorithm, Cohort, Update
from mpifed.algorithms.block import Block
from mpifed.engine.alignment import block_copy
from mpifed.engine.base import Batch
from mpifed.experiment import learning
from mpifed.ragged import Array

_FINITE_DIFFERENCE = 1e-3


class _Adapting(FedAvg):
    """The personal model is made afresh from the global one, so clients keep no state."""

    personal = True

    def __init__(self, normalized: bool) -> None:
        self._rule = FedNova() if normalized else FedAvg()

    def coefficients(self, cohort: Cohort) -> Array:
        return self._rule.coefficients(cohort)


class PFedMe(_Adapting):
    """Dinh, Tran and Nguyen, NeurIPS 2020, arXiv 2006.08848."""

    def __init__(self, settings: learning.PFedMe) -> None:
        super().__init__(normalized=settings.normalizes_by_steps)
        self._settings, self.gradients_per_step = settings, settings.inner_steps

    def train(self, block: Block) -> Update:
        return Update(self._local_pass(block)[0].sub_(block.start))

    def personalize(self, block: Block) -> Tensor:
        return self._local_pass(block)[1]

    def _local_pass(self, block: Block) -> tuple[Tensor, Tensor]:
        lam, personal = self._settings.lam, block_copy(block.start)

        def towards_personal(w: Tensor, batch: Batch) -> Tensor:
            theta = personal[: len(w)]
            for _ in range(self._settings.inner_steps):
                theta.sub_(block.gradient(theta, batch).add_(theta - w, alpha=lam), alpha=self._settings.inner_lr)
            return lam * (w - theta)

        return block.descend(direction=towards_personal), personal


class PerFedAvg(_Adapting):
    """Fallah, Mokhtari and Ozdaglar, NeurIPS 2020."""

    def __init__(self, settings: learning.PerFedAvg) -> None:
        super().__init__(normalized=settings.normalizes_by_steps)
        self._inner_lr, self._batches = settings.inner_lr, 3 if settings.hessian_free else 2
        self.gradients_per_step = 4 if settings.hessian_free else 2

    def train(self, block: Block) -> Update:
        def look_ahead(w: Tensor, first: Batch, second: Batch, third: Batch | None = None) -> Tensor:
            ahead = block.gradient(w - self._inner_lr * block.gradient(w, first), second)
            if third is None:
                return ahead
            nudge = _FINITE_DIFFERENCE * ahead
            difference = block.gradient(w + nudge, third) - block.gradient(w - nudge, third)
            return ahead - self._inner_lr / (2 * _FINITE_DIFFERENCE) * difference

        return Update(block.descend(direction=look_ahead, batches=self._batches).sub_(block.start))

    def personalize(self, block: Block) -> Tensor:
        return block.start - self._inner_lr * block.gradient(block.start, block.first_batch())


class FedRep(_Adapting):
    """First the personal layers train, and then the rest. Collins, Hassani, Mokhtari and Shakkottai, ICML 2021."""

    def __init__(self, settings: learning.FedRep) -> None:
        super().__init__(normalized=settings.normalizes_by_steps)
        self.extra_steps = settings.head_steps

    def train(self, block: Block) -> Update:
        fitted = block.descend(only=block.personal, steps=self.extra_steps)
        return Update(block.descend(fitted, only=~block.personal).sub_(block.start))


class Keeping(Algorithm):
    """Each client keeps its personal model, which starts as the first global model that it sees."""

    personal = True
    client_state = ("personal",)

    def personalize(self, block: Block) -> Tensor:
        return block.state("personal", default=block.start)


class Ditto(Keeping):
    """FedAvg, and beside it a personal model that is pulled towards the global one."""

    gradients_per_step = 2

    def __init__(self, lam: float) -> None:
        self._lam = lam

    def train(self, block: Block) -> Update:
        delta = block.descend().sub_(block.start)
        with block.own_buffers():
            personal = block.descend(self.personalize(block), pull=self._lam)
        return Update(delta, state={"personal": personal})


class LocalOnly(Keeping):
    """Each client trains alone, and the global model stays as it started."""

    vectors_sent = 0

    def coefficients(self, cohort: Cohort) -> Array:
        return 0 * cohort.weights

    def train(self, block: Block) -> Update:
        before = self.personalize(block)
        with block.own_buffers():
            personal = block.descend(before)
        return Update(personal - before, state={"personal": personal})
