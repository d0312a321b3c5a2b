"""The interface between an algorithm and the round. It knows no rank, model or file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mpifed.algorithms.cohort import Cohort as Cohort
from mpifed.algorithms.job_costs import JobCosts, NewJobs
from mpifed.algorithms.server_view import ServerView as ServerView
from mpifed.experiment.algorithm import AlgorithmSettings
from mpifed.experiment.traits import Causes, Trait

if TYPE_CHECKING:
    from torch import Tensor

    from mpifed.algorithms.block import Block
    from mpifed.algorithms.delivery import Delivery
    from mpifed.ragged import Array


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
    """Each row is added, as it is, to the server's tensor of that name."""
    records: Mapping[str, Tensor] = field(default_factory=dict)
    """Each is one number a client, which goes into the trace. `Algorithm.records` has the names."""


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
    """The names of the server's tensors that clients download. They are checkpointed."""
    server_memory: tuple[str, ...] = ()
    """The names of those that never leave the server. Of the sums, only those of `receive` reach them."""
    records: tuple[str, ...] = ()
    """The names of the numbers that clients report. Each is the column `algorithm_NAME` of /updates and /rounds."""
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
    needs_losses = False
    """Whether `coefficients` reads `cohort.start_losses`, which takes a pass over those clients' samples."""
    needs_chances = False
    """Whether it reads `cohort.chances`. A schedule for which they cannot be worked out is then refused."""
    steps_when_empty = False
    """Whether the server also takes its step in a round without updates, with zeros for their sum."""
    buffer_mixing: float | None = None
    """If set, a round's buffers do not replace the model's, but are mixed in by this times the staleness factor."""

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

    def initial_server_state(self, parameters: Tensor, clients: int) -> dict[str, Tensor]:
        """Return the server's tensors before round 1, of any shape. One that is left out is a model of zeros."""
        return {}

    def costs(self, jobs: NewJobs) -> JobCosts:
        """Return what the clock charges each job for, where that differs between jobs. Nothing is trained yet."""
        return JobCosts()

    def coefficients(self, cohort: Cohort) -> Array:
        """Return c for each update of a round. It is called before any of them is trained."""
        return cohort.weights

    # Privacy and robust rules weigh the updates themselves. They can stand in for this method, but for no override.
    _standard_coefficients = coefficients

    def train(self, block: Block) -> Update:
        """Do one round of local work for a block of clients."""
        return Update(block.descend().sub_(block.start))

    def receive(self, delivery: Delivery) -> Update:
        """Work on updates as they reach the server. The delta that is returned is what c multiplies."""
        return Update(delivery.delta)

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

    if algorithm.client_state:
        causes[Trait.KEEPS_CLIENT_STATE] = f"{name}.client_state"
    if algorithm.personal or algorithm_class.personalize is not Algorithm.personalize:
        causes[Trait.PERSONALIZES] = f"{name}.personalize"

    if algorithm_class.coefficients is not algorithm_class._standard_coefficients:
        causes[Trait.OWN_COEFFICIENTS] = f"{name}.coefficients"
    for method in ("finish", "server_step"):
        if getattr(algorithm_class, method) is not getattr(Algorithm, method):
            causes[Trait.OWN_SERVER_STEP] = f"{name}.{method}"

    if algorithm_class.receive is not Algorithm.receive:
        causes.setdefault(Trait.OWN_SERVER_STEP, f"{name}.receive")
        causes[Trait.RECEIVES_UPDATES] = causes[Trait.NEEDS_ONE_SERVER] = f"{name}.receive"
    if algorithm_class.costs is not Algorithm.costs:
        causes[Trait.NEEDS_ONE_SERVER] = f"{name}.costs"
    if algorithm.steps_when_empty:
        causes[Trait.STEPS_WHEN_EMPTY] = f"{name}.steps_when_empty"
    if algorithm.needs_losses:
        # A job's download is the current model only in a synchronous round.
        causes[Trait.MEASURES_GLOBAL_LOSS] = f"{name}.needs_losses"
        causes.setdefault(Trait.NEEDS_SYNCHRONY, f"{name}.needs_losses")
    for member in ("server_memory", "needs_losses", "needs_chances", "steps_when_empty", "buffer_mixing"):
        if getattr(algorithm, member):
            causes.setdefault(Trait.NEEDS_ONE_SERVER, f"{name}.{member}")
    for member in ("client_state", "server_memory"):
        if getattr(algorithm, member):
            causes.setdefault(Trait.NEEDS_WHOLE_MODELS, f"{name}.{member}")
    for method in ("finish", "server_step", "costs"):
        if getattr(algorithm_class, method) is not getattr(Algorithm, method):
            causes.setdefault(Trait.NEEDS_WHOLE_MODELS, f"{name}.{method}")
    return causes
