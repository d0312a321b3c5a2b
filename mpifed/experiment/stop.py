"""The `[stop]` section: reasons to finish a run before its last round."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from mpifed.experiment.fields import (
    Count,
    Positive,
    Section,
    setting,
)
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


_BY_VALIDATION = ("patience", "accuracy", "loss")


class Stop(Section):
    """The first of these that is reached finishes the run."""

    patience: Count | None = setting("Finish after this many evaluations without a better validation score", None)
    accuracy: Annotated[float, Field(gt=0, le=1)] | None = setting("Finish at this validation accuracy", None)
    loss: float | None = setting("Finish at this validation loss", None)
    sim_seconds: Positive | None = setting("Finish with the round that reaches this simulated time", None)
    epsilon: Positive | None = setting("Finish before the round that would pass this epsilon", None)
    traits = tuple(Trait.CHOOSES_BY_VALIDATION.unless(key, None) for key in _BY_VALIDATION)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.by_validation and not (experiment.run.eval_every or experiment.run.eval_seconds):
            yield f"stop.{self.by_validation[0]} needs evaluations. Set run.eval_every above 0."
        if self.epsilon and not experiment.has(Trait.ADDS_NOISE):
            yield "stop.epsilon needs noise. Set privacy.clip_norm and a privacy.noise_multiplier above 0."

    @property
    def by_validation(self) -> list[str]:
        """The keys that are set and need validation scores."""
        return [key for key in _BY_VALIDATION if getattr(self, key) is not None]
