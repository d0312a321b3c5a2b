"""The base class of the round's parts: the algorithm's runner, the stages of an upload, and the aggregator."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.schedule.jobs import ClockState
    from mpifed.storage.columns import Column


class RoundLimit(NamedTuple):
    """The last round that a run may have, and why."""

    last_round: int
    reason: str


class Part:
    """What a part declares and reports. Checkpoints, traces and plans follow from it, so they know no part by name.

    A stage or an aggregator starts the names of its state with its section, as in `compression.error`.
    """

    client_state: tuple[str, ...] = ()
    """The names that it returns in `Update.state`."""
    client_numbers: tuple[str, ...] = ()
    """Those of them that are one number, and not a vector of the model's size."""
    summed: tuple[str, ...] = ()
    """The names that it returns in `Update.sums`. Each is added to the server state of that name."""
    columns: Mapping[str, Column] = MappingProxyType({})
    """The columns of /rounds that `row` fills in every round."""
    evaluation_columns: Mapping[str, Column] = MappingProxyType({})
    """The columns of /rounds that `evaluation_row` fills."""

    def initial_server_state(self, parameters: Tensor) -> dict[str, Tensor]:
        """Return the part's state on the server before the first round. It is checkpointed."""
        return {}

    def begin_launch(self, clock: ClockState, ranks: int) -> None:
        """Prepare for the first round that this process runs. A resumed run's `clock` is past round 0."""

    def row(self, server: Mapping[str, Tensor]) -> dict[str, float]:
        """Return the values of `columns`, after the server's step."""
        return {}

    def evaluation_row(self, round_number: int, server: Mapping[str, Tensor]) -> dict[str, float]:
        """Return the values of `evaluation_columns`. Only rank 0 asks, in evaluated rounds, so they may be costly."""
        return {}

    def round_limit(self, server: Mapping[str, Tensor]) -> RoundLimit | None:
        """Return the round after which the part ends the run, if that is before the experiment's last."""
        return None

    def plan_summary(self, rounds: int, server: Mapping[str, Tensor]) -> dict[str, Any]:
        """Return what `mpifed plan` reports of the part, for a run of that many rounds."""
        return {}
