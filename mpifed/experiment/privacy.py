"""The section `[privacy]`: client-level differential privacy. The mechanism is in `mpifed.uploads.privacy`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from mpifed.experiment.fields import Clients, NonNegative, Positive, Section, changed_keys, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


def _checked_correlation(value: Any) -> Any:
    is_number = type(value) in (int, float)
    if value == "auto" or (is_number and 0 <= value < 1):
        return value
    raise ValueError('should be "auto", or a number from 0 to below 1')


_Correlation = Annotated[float | str, BeforeValidator(_checked_correlation)]
_Delta = Annotated[float, Field(ge=1e-10, lt=1)]
_Population = Annotated[int, Field(ge=1, le=10**12)]
_Quantile = Annotated[float, Field(gt=0, lt=1)]


class PrivacySettings(Section):
    """How updates are clipped, and how much noise is added to their sum."""

    clip_norm: Positive | None = setting("C: clip each update to this norm. It turns privacy on", None)
    noise_multiplier: NonNegative | None = setting("z: the noise on the sum, in units of C; 0 only clips", None)
    epsilon: Positive | None = setting("Or take the least z that keeps all `rounds` within this", None)
    delta: _Delta = setting("The delta of every epsilon", 1e-5)
    correlation: _Correlation = setting("λ: the share of each round's noise that the next takes back, or `auto`", 0.0)
    clip_quantile: _Quantile | None = setting("Move C towards this quantile of the updates' norms", None)
    noise_cohort: Clients | None = setting("Add only the noise that a cohort this large would need", None)
    noise_population: _Population | None = setting("The clients it is drawn from", None)

    traits = (
        Trait.PRIVATE.where("clip_norm"),
        Trait.CHANGES_UPLOADS.where("clip_norm"),
        Trait.ADDS_NOISE.where("noise_multiplier"),
        Trait.ADDS_NOISE.where("epsilon"),
    )

    @property
    def adds_noise(self) -> bool:
        return bool(self.noise_multiplier or self.epsilon)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.clip_norm is None:
            for key in changed_keys(self):
                yield f"privacy.{key} needs privacy.clip_norm. Set it."
            return
        if (self.noise_multiplier is None) == (self.epsilon is None):
            yield "Set either privacy.noise_multiplier or privacy.epsilon. A multiplier of 0 only clips."
        if self.clip_quantile and self.correlation:
            yield "privacy.clip_quantile is accounted for with independent noise only. Remove privacy.correlation."
        if (self.noise_cohort is None) != (self.noise_population is None):
            yield "privacy.noise_cohort and privacy.noise_population go together. Set both."
        if self.noise_cohort and self.noise_population and self.noise_cohort > self.noise_population:
            yield "privacy.noise_cohort is larger than privacy.noise_population. Lower it."
        if self.noise_cohort and self.correlation:
            yield "privacy.noise_cohort counts on amplification, which correlated noise lacks. Remove one of them."
