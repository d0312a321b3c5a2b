"""Rules that cancel each client's drift with state that it keeps between rounds."""

from torch import Tensor

from mpifed.algorithms.averaging import FedNova
from mpifed.algorithms.base import Algorithm, Update
from mpifed.algorithms.block import Block


class Scaffold(Algorithm):
    """Option II, dividing by the normalizer and not the step count, so that momentum is right too."""

    client_state = server_state = ("control",)
    vectors_sent = 2
    asynchronous = False

    def train(self, block: Block) -> Update:
        own, common = block.state("control"), block.server["control"]
        delta = block.descend(correction=common - own).sub_(block.start)
        change = -common - delta / (block.lr * block.normalizers)
        return Update(delta, state={"control": own + change}, sums={"control": block.shares * change})


class VarianceReducedFedNova(Scaffold, FedNova):
    """SCAFFOLD's control variates under FedNova's coefficients."""


class FedDyn(Algorithm):
    """Each client adds alpha (y - x) - l to its gradient, and the server subtracts their mean l / alpha."""

    client_state = server_state = ("linear_term",)

    def __init__(self, alpha: float) -> None:
        self.pull = alpha

    def train(self, block: Block) -> Update:
        own = block.state("linear_term")
        delta = block.descend(correction=-own).sub_(block.start)
        change = -self.pull * delta
        return Update(delta, state={"linear_term": own + change}, sums={"linear_term": block.shares * change})

    def finish(self, update: Tensor, server: dict[str, Tensor]) -> Tensor:
        return update - server["linear_term"] / self.pull
