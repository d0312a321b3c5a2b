"""What a launch is given besides its experiment, and how it ended."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mpifed.launch.stop_requests import StopRequests
from mpifed.rounds.worker import Worker


@dataclass(frozen=True)
class LaunchOptions:
    stop_requests: StopRequests
    on_round: Callable[[dict[str, float]], object] | None = None
    stop_after: int | None = None
    overwrite: bool = False
    accept_changes: bool = False
    file: Path | None = None
    """The experiment's, or the sweep's."""
    case: str = ""
    entries: dict[str, Path] = field(default_factory=dict)
    """The cached data of a sweep's runs so far, so that a factory is called once for all."""
    worker: type[Worker] = Worker


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str
    last_round: int
    rounds_run: int
    """In this launch."""
    started: bool = True
    """If not, the folder may hold nothing, or another run."""

    @classmethod
    def before_start(cls, reason: str) -> "Outcome":
        return cls("stopped", reason, 0, 0, started=False)
