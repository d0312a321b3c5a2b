"""The interface between an algorithm and the round loop. It knows no rank, model or file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from mpifed.algorithms.block import Block
from mpifed.ragged import Array


@dataclass(frozen=True)
class Cohort:
    """The updates that a round uses, with one entry for each. `Algorithm.coefficients` gets it.

    Examples:
        >>> import numpy as np
        >>> cohort = mpifed.Cohort(np.array([0.75, 0.25]), np.array([2.0, 8.0]), np.array([2, 8]))
        >>> float(cohort.weights @ cohort.normalizers)  # FedNova's tau_eff
        3.5
    """

    weights: Array
    """p, which sums to 1."""
    normalizers: Array
    """A, the sum of the weights that the local solver gave its gradients."""
    steps: Array
    """The local steps that were taken."""


@dataclass(frozen=True)
class Update:
    """What a block of clients returns. Every tensor has one row for each client.

    Examples:
        >>> class Measuring(mpifed.Algorithm):
        ...     records = ("length",)
        ...
        ...     def train(self, block):
        ...         delta = block.descend() - block.start
        ...         return mpifed.Update(delta, records={"length": delta.norm(dim=1)})
        >>> trace = mpifed.run({"rounds": 1}, algorithm=Measuring(), out="runs/measuring")
        >>> bool(trace.rounds.algorithm_length[1] > 0)
        True
    """

    delta: Tensor
    """The server's update is the sum of these rows, each times its coefficient."""
    state: Mapping[str, Tensor] = field(default_factory=dict)
    """Kept by each client until it trains again. Named in `Algorithm.client_state`."""
    sums: Mapping[str, Tensor] = field(default_factory=dict)
    """Each row is added, as it is, to the server's vector of that name. Named in `Algorithm.server_state`."""
    records: Mapping[str, Tensor] = field(default_factory=dict)
    """One number a client, whose weighted mean goes into the trace. Named in `Algorithm.records`."""


@dataclass(frozen=True)
class ServerView:
    """What the server knows when it takes a step. Each array has one entry for each update.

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

    def with_own_arrays(self) -> "ServerView":
        """Return a view whose arrays may be changed without harm to the trace."""
        arrays = {name: getattr(self, name).copy() for name in ("weights", "staleness", "norms", "losses")}
        records = {name: values.copy() for name, values in self.records.items()}
        return replace(self, **arrays, records=records)


class Algorithm:
    """FedAvg. Subclasses override what differs, and keep nothing on `self` that changes between rounds.

    The server adds the sum of c Delta to its model, where `train` gives each client's Delta and `coefficients` its c.

    Examples:
        >>> class Normalized(mpifed.Algorithm):
        ...     def coefficients(self, cohort):
        ...         return cohort.weights / cohort.normalizers * (cohort.weights @ cohort.normalizers)
        >>> trace = mpifed.run({"rounds": 1}, algorithm=Normalized(), out="runs/normalized")
        >>> round(float(trace.rounds.chi2[1]), 9)  # no bias, as under FedNova
        0.0
    """

    client_state: tuple[str, ...] = ()
    """The names of what each client keeps between rounds. It is checkpointed."""
    server_state: tuple[str, ...] = ()
    """Vectors of the model's size that start at zero."""
    records: tuple[str, ...] = ()
    """Each becomes the column `algorithm_NAME` of /rounds."""
    extra_steps = 0
    """What the clock charges for in each job, beyond its own steps."""
    gradients_per_step = 1
    """What the clock charges for a step. A `train` that takes more gradients than these two allow is refused."""
    vectors_sent = 1
    """Vectors of the model's size that travel each way."""
    pull = 0.0
    """Added to `local.mu`, in the solver and in its normalizer."""
    asynchronous = False
    """Whether the rule has a meaning with stale updates."""
    personal = False
    """Whether `personalize` gives models worth evaluating."""

    def coefficients(self, cohort: Cohort) -> Array:
        """c for each update of a round, before any is trained."""
        return cohort.weights

    def train(self, block: Block) -> Update:
        """One round of local work for a block of clients."""
        return Update(block.descend().sub_(block.start))

    def finish(self, update: Tensor, server: dict[str, Tensor]) -> Tensor:
        """The update that the server's optimizer takes. `server` has this round's sums, and may be changed."""
        return update

    def server_step(self, update: Tensor, view: ServerView) -> Tensor:
        """Like `finish`, which it calls, for a rule that needs the current model or the numbers of each update."""
        return self.finish(update, view.server)

    def personalize(self, block: Block) -> Tensor:
        """Each client's own model, made from its training samples and its state."""
        return block.start
