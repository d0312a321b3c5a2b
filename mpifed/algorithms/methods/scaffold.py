"""SCAFFOLD: control variates against client drift."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpifed.algorithms.base import Algorithm, Update
from mpifed.experiment.algorithm import FineTuningSettings
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.block import Block


class Scaffold(Algorithm):
    """Each client adds s - s_i to its gradients, where s_i estimates its own gradient and s that of all clients.

        s_i += -s - Delta / (lr A)
        s = sum(P s_i)

    This is the paper's option II. It divides by the normalizer A and not by the step count, so that it is right
    with momentum too.

    Karimireddy et al., 2020, "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning".
    """

    class Settings(FineTuningSettings):
        traits = (Trait.CONTROL_VARIATES,)

    client_state = ("control",)
    server_state = ("control",)
    vectors_sent = 2

    def train(self, block: Block) -> Update:
        client_control = block.state("control")
        server_control = block.server["control"]
        delta = block.descend(correction=server_control - client_control).sub_(block.start)
        change = -server_control - delta / (block.lr * block.normalizers)
        return Update(delta, state={"control": client_control + change}, sums={"control": block.shares * change})
