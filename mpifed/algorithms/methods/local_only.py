"""Training without any federation, as a baseline for personal models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mpifed.algorithms.base import Cohort, Update
from mpifed.algorithms.kept_models import KEPT_MODEL, KeepsPersonalModels
from mpifed.experiment.algorithm import FineTuningSettings
from mpifed.experiment.sections import checked_section
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.algorithms.block import Block
    from mpifed.experiment.sections import Sections
    from mpifed.ragged import Array


class LocalOnly(KeepsPersonalModels):
    """Each client trains its own model, and the global model stays as it started."""

    class Settings(FineTuningSettings):
        traits = (Trait.TRAINS_ALONE, Trait.NO_PROXIMAL_TERM)

        def problems(self, experiment: Sections) -> Iterator[str]:
            if self.finetune_steps:
                yield "Local-only training has a personal model already. Remove algorithm.finetune_steps."
            default_server = checked_section("server", {})
            if experiment.server.model_dump() != default_server.model_dump():
                yield "Local-only training has no server step. Remove the [server] settings."
            clock = experiment.clock
            if clock.uplink_mbps or clock.downlink_mbps or clock.latency_seconds:
                yield "Local-only training sends nothing. Remove the links and the latency from [clock]."

    vectors_sent = 0

    def coefficients(self, cohort: Cohort) -> Array:
        return 0 * cohort.weights

    def train(self, block: Block) -> Update:
        before = self.personalize(block)
        with block.own_buffers():
            after = block.descend(before)
        # The server ignores the difference, but the trace records its norm.
        return Update(after - before, state={KEPT_MODEL: after})
