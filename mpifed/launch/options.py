"""What a launch is given besides its experiment, and how it ended."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mpifed.launch.stopping import Stopper
from mpifed.rounds.setting_up import Factories


@dataclass(frozen=True)
class Options:
    stopper: Stopper
    factories: Factories = field(default_factory=Factories)
    on_round: Callable[[dict[str, float]], object] | None = None
    stop_after: int | None = None
    overwrite: bool = False
    case: str = ""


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
