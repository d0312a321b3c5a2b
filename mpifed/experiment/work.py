"""The `[work]` section."""

from typing import TYPE_CHECKING, Annotated, Literal

from mpifed.experiment.fields import (
    Positive,
    Section,
    Steps,
    setting,
)
from mpifed.experiment.per_client import Range, per_client
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    pass


class EpochsWork(Section):
    kind: Literal["epochs"]
    epochs: Annotated[int | float | list[int | float] | Range, per_client("work", (Range,))] = setting(
        "Passes over the client's samples: a number, a list or `{ low, high }`", 1
    )


class StepsWork(Section):
    kind: Literal["steps"]
    steps: Annotated[int | list[int] | Range, per_client("work", (Range,), whole=True)] = setting(
        "Local steps: a number, a list or `{ low, high }`"
    )


class TimedWork(Section):
    kind: Literal["deadline", "slowest", "scaled_batch"]
    seconds: Positive = setting("Simulated length of a round")
    max_steps: Steps | None = setting("No client takes more steps", None)
    traits = (
        Trait.FIXES_ROUND_LENGTH,
        Trait.COUPLES_STEPS.unless("kind", "deadline"),
        Trait.GROWS_BATCHES.where("kind", "scaled_batch"),
    )


Work = EpochsWork | StepsWork | TimedWork
