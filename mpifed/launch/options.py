"""What a launch is given besides its experiment, and how it ended."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mpifed.launch.stop_requests import StopRequests
from mpifed.parallel.stop_broadcast import StopBroadcast
from mpifed.parallel.world import World
from mpifed.rounds.setup import Setup
from mpifed.rounds.worker import Worker

RowListener = Callable[[dict[str, float]], object]
"""A function that gets each finished round's row of /rounds, on rank 0."""


@dataclass(frozen=True)
class LaunchOptions:
    """The choices that belong to one command or call, and not to the experiment."""

    stop_requests: StopRequests
    on_round: RowListener | None = None
    stop_after: int | None = None
    """The most rounds that this launch may run."""
    overwrite: bool = False
    accept_changes: bool = False
    file: Path | None = None
    """The file of the experiment or the sweep, which the run must not replace."""
    case: str = ""
    """The run's case in a sweep."""
    cache_entries: dict[str, Path] = field(default_factory=dict)
    """The cached data of a sweep's runs so far, so that a factory of data is called once for all."""
    make_worker: Callable[[Setup, World, StopBroadcast], Worker] = Worker
    """A forecast brings a worker of its own, which times itself."""


@dataclass(frozen=True)
class Outcome:
    """How a launch ended."""

    status: str
    """One of `finished`, `stopped` and `diverged`."""
    reason: str
    last_round: int
    rounds_run: int = 0
    """The rounds that this launch has added."""
    started: bool = True
    """If the launch did not start, the folder may hold nothing, or another run."""

    @classmethod
    def before_start(cls, reason: str) -> "Outcome":
        """Return the outcome of a launch that was stopped before it wrote anything."""
        return cls("stopped", reason, last_round=0, started=False)
