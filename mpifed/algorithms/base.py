"""The interface between an algorithm and the round. It knows no rank, model or file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from mpifed.errors import BadInput
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.traits import Causes, Trait

if TYPE_CHECKING:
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
    """Each client keeps its rows until it trains again. The names are those of `Algorithm.client_state`."""
    sums: Mapping[str, Tensor] = field(default_factory=dict)
    """Each row is added, as it is, to the server's vector of that name in `Algorithm.server_state`."""
    records: Mapping[str, Tensor] = field(default_factory=dict)
    """The trace gets the weighted mean of each, which is one number a client. `Algorithm.records` has the names."""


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
    coefficients: Array
    """c, which each Delta was multiplied by."""

    def with_own_arrays(self) -> ServerView:
        """Return a view whose arrays may be changed without harm to the trace."""
        names = ("weights", "staleness", "norms", "losses", "coefficients")
        arrays = {name: getattr(self, name).copy() for name in names}
        records = {name: values.copy() for name, values in self.records.items()}
        return replace(self, **arrays, records=records)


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
        return self


class Algorithm:
    """The base of all algorithms. By itself it is FedAvg, and a subclass overrides what differs.

    The server adds the sum of c Delta to its model, where `train` gives each client's Delta and `coefficients` its c.
    Keep nothing on `self` that changes between rounds: no other rank and no checkpoint would hold it.

    A class with nested [`Settings`](extending.md#settings-and-traits) is built from them, and keeps them as `settings`.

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
    """The names of the server's vectors. They have the model's size, start at zero, and are checkpointed."""
    records: tuple[str, ...] = ()
    """The names of the numbers that clients report. Each becomes the column `algorithm_NAME` of /rounds."""
    extra_steps = 0
    """How many steps the clock charges for in each job, beyond the job's own."""
    gradients_per_step = 1
    """How many gradients the clock charges for in each step. A `train` that takes more than is charged is refused."""
    vectors_sent = 1
    """How many vectors of the model's size travel each way."""
    pull = 0.0
    """What the algorithm adds to `local.mu`, in the solver and in its normalizer."""
    asynchronous = False
    """Whether the algorithm has a meaning with stale updates."""
    personal = False
    """Whether `personalize` gives models worth evaluating."""

    def __init__(self, settings: AlgorithmSettings | None = None) -> None:
        super().__init__()
        if settings is not None:
            self.settings: Any = settings

    def __init_subclass__(cls, **options: Any) -> None:
        """Give nested `Settings` the traits that the class's members imply, so that no fact is declared twice."""
        super().__init_subclass__(**options)
        nested = vars(cls).get("Settings")
        if not (isinstance(nested, type) and issubclass(nested, AlgorithmSettings)):
            return
        # With `Settings = FineTuningSettings`, the class is borrowed, and other algorithms rely on it as it is.
        if (nested.__module__, nested.__qualname__) == (cls.__module__, f"{cls.__qualname__}.Settings"):
            nested.implied_traits = tuple(implied_causes(cls))

    def coefficients(self, cohort: Cohort) -> Array:
        """Return c for each update of a round. It is called before any of them is trained."""
        return cohort.weights

    # Privacy and robust rules weigh the updates themselves. They can stand in for this method, but for no override.
    _standard_coefficients = coefficients

    def train(self, block: Block) -> Update:
        """Do one round of local work for a block of clients."""
        return Update(block.descend().sub_(block.start))

    def finish(self, update: Tensor, server: dict[str, Tensor]) -> Tensor:
        """Return the update that the server's optimizer takes. `server` has this round's sums, and may be changed."""
        return update

    def server_step(self, update: Tensor, view: ServerView) -> Tensor:
        """Do what `finish` does, for a rule that also needs the current model or the numbers of each update."""
        return self.finish(update, view.server)

    def personalize(self, block: Block) -> Tensor:
        """Return each client's own model, made from its training samples and its state."""
        return block.start


def overrides(algorithm: Algorithm, method: str) -> bool:
    """Return whether the algorithm's class has its own version of that method of `Algorithm`."""
    return getattr(type(algorithm), method) is not getattr(Algorithm, method)


def implied_causes(algorithm: Algorithm | type[Algorithm]) -> Causes:
    """Return the traits that follow from an algorithm's members, each with the member that brings it."""
    algorithm_class = algorithm if isinstance(algorithm, type) else type(algorithm)
    name = algorithm_class.__name__
    causes: Causes = {}

    if not algorithm.asynchronous:
        causes[Trait.NEEDS_SYNCHRONY] = f"{name}.asynchronous = False"

    if algorithm.server_state:
        causes[Trait.SENDS_MORE_VECTORS] = f"{name}.server_state"
    elif algorithm.vectors_sent == 0:
        causes[Trait.SENDS_NOTHING] = f"{name}.vectors_sent = 0"
    elif algorithm.vectors_sent != 1:
        causes[Trait.SENDS_MORE_VECTORS] = f"{name}.vectors_sent = {algorithm.vectors_sent}"

    if algorithm_class.coefficients is not algorithm_class._standard_coefficients:
        causes[Trait.OWN_COEFFICIENTS] = f"{name}.coefficients"
    for method in ("finish", "server_step"):
        if getattr(algorithm_class, method) is not getattr(Algorithm, method):
            causes[Trait.OWN_SERVER_STEP] = f"{name}.{method}"
    return causes
