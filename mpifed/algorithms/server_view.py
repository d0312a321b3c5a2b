"""What an algorithm and the server's optimizer are shown when the server takes a step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from mpifed.errors import BadInput
from mpifed.ragged import Array

if TYPE_CHECKING:
    from torch import Tensor

_ARRAYS = ("weights", "staleness", "norms", "losses", "clients", "coefficients", "start_losses")


@dataclass(frozen=True)
class ServerView:
    """What the server knows when it takes a step. Each array has one entry for each update.

    Where privacy adds noise, reading one of those arrays, or `records`, is refused.

    Examples:
        >>> class Cautious(mpifed.Algorithm):
        ...     def server_step(self, update, view):
        ...         return update / max(1.0, view.weights @ view.norms)
        >>> mpifed.run({"rounds": 1}, algorithm=Cautious(), out="runs/cautious").status
        'finished'
    """

    round: int
    """The round that this step ends."""
    local_lr: float
    """The local learning rate of that round."""
    parameters: Tensor
    """The current model, which the step is added to. Do not change it."""
    server: dict[str, Tensor]
    """The server's state, with this round's sums added. It may be changed, and is checkpointed."""
    weights: Array
    """p, each update's weight in the round."""
    staleness: Array
    """The rounds that ended between each client's download and this one."""
    norms: Array
    """The Euclidean norm of each Delta."""
    losses: Array
    """Each client's mean training loss."""
    records: Mapping[str, Array]
    """What each client returned in `Update.records`."""
    clients: Array
    """Who sent each update. In an asynchronous round a client may come twice."""
    coefficients: Array
    """c, which each Delta was multiplied by."""
    start_losses: Array
    """`Cohort.start_losses`. It is empty unless the algorithm `needs_losses`."""

    def with_own_arrays(self) -> ServerView:
        """Return a view whose arrays and parameters may be changed without harm to the run."""
        arrays = {name: getattr(self, name).copy() for name in _ARRAYS}
        records = {name: values.copy() for name, values in self.records.items()}
        return replace(self, **arrays, parameters=self.parameters.clone(), records=records)


class PrivateServerView(ServerView):
    """The view where privacy adds noise. It lacks the numbers of each update, which that noise does not cover."""

    def __init__(self, round: int, local_lr: float, parameters: Tensor, server: dict[str, Tensor]) -> None:
        vars(self).update(round=round, local_lr=local_lr, parameters=parameters, server=server)

    def __getattr__(self, name: str) -> Any:
        if name not in (member.name for member in fields(ServerView)):
            raise AttributeError(f"A ServerView has no attribute {name!r}")
        raise BadInput(
            f"The server's step reads view.{name}, which tells of single clients and gets no noise, so no epsilon "
            "would hold. Work from the update alone, or set privacy.noise_multiplier = 0 to only clip."
        )

    def __repr__(self) -> str:
        return f"PrivateServerView({vars(self)})"

    def with_own_arrays(self) -> ServerView:
        return PrivateServerView(self.round, self.local_lr, self.parameters.clone(), self.server)
