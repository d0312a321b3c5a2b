"""What lies between a client and the server: `[byzantine]`, `[compression]`, `[privacy]` and `[aggregator]`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mpifed.experiment.fields import Clients, Count, NonNegative, Positive, Section, UserCode, changed_keys, setting
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_Whole = Annotated[int, Field(ge=0, le=10**9)]
_Open = Annotated[float, Field(gt=0, lt=1)]


class _Byzantine(Section):
    kind: str
    count: _Whole | None = setting("How many clients attack, drawn by the seed", None)
    clients: list[_Whole] | None = setting("Or their numbers, from 0", None)
    traits = (Trait.CHANGES_UPLOADS.unless("kind", "none"), Trait.COPIES_UPDATES.where("kind", "alie", "ipm"))

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.kind != "none" and (self.count is None) == (self.clients is None):
            yield f"byzantine.kind = {self.kind} needs to know who attacks. Set either byzantine.count or clients."


class PlainAttack(_Byzantine):
    kind: Literal["none", "sign_flip", "label_flip", "alie", "ipm"]


class GaussianAttack(_Byzantine):
    kind: Literal["gaussian"]
    sigma: NonNegative = setting("Standard deviation of what they send")


Byzantine = PlainAttack | GaussianAttack


class _Compression(Section):
    error_feedback: bool = setting("Each client adds what it left out to its next update", False)
    traits = (Trait.CHANGES_UPLOADS.unless("kind", "none"), Trait.NEEDS_SYNCHRONY.where("error_feedback"))


class PlainCompression(_Compression):
    kind: Literal["none", "sign"]


class Sparse(_Compression):
    kind: Literal["top_k", "random_k"]
    share: Annotated[float, Field(gt=0, le=1)] = setting("Share of the entries that are sent")


class Qsgd(_Compression):
    kind: Literal["qsgd"]
    bits: Annotated[int, Field(ge=2, le=32)] = setting("Bits an entry, with its sign")
    bucket_size: Count = setting("Entries that share a norm", 512)


class LowRank(_Compression):
    kind: Literal["low_rank"]
    rank: Count = setting("Rank of each matrix that is sent")


class UserCompression(_Compression, UserCode):
    kind: Literal["python"]


Compression = PlainCompression | Sparse | Qsgd | LowRank | UserCompression


def _checked_correlation(value: Any) -> Any:
    if value == "auto" or (type(value) in (int, float) and 0 <= value < 1):
        return value
    raise ValueError('should be "auto", or a number from 0 to below 1')


class Privacy(Section):
    clip_norm: Positive | None = setting("C: clip each update to this norm. It turns privacy on", None)
    noise_multiplier: NonNegative | None = setting("z: the noise on the sum, in units of C; 0 only clips", None)
    epsilon: Positive | None = setting("Or take the least z that keeps all `rounds` within this", None)
    delta: Annotated[float, Field(ge=1e-10, lt=1)] = setting("The delta of every epsilon", 1e-5)
    correlation: Annotated[float | str, BeforeValidator(_checked_correlation)] = setting(
        "λ: the share of each round's noise that the next takes back, or `auto`", 0.0
    )
    clip_quantile: _Open | None = setting("Move C towards this quantile of the updates' norms", None)
    noise_cohort: Clients | None = setting("Add only the noise that a cohort this large would need", None)
    noise_population: Annotated[int, Field(ge=1, le=10**12)] | None = setting("The clients it is drawn from", None)
    traits = (
        Trait.PRIVATE.where("clip_norm"),
        Trait.CHANGES_UPLOADS.where("clip_norm"),
        Trait.ADDS_NOISE.where("noise_multiplier"),
        Trait.ADDS_NOISE.where("epsilon"),
    )

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.clip_norm is None:
            yield from (f"privacy.{key} needs privacy.clip_norm. Set it." for key in changed_keys(self))
            return
        if (self.noise_multiplier is None) == (self.epsilon is None):
            yield "Set either privacy.noise_multiplier or privacy.epsilon. A multiplier of 0 only clips."
        if self.clip_quantile and self.correlation:
            yield "privacy.clip_quantile is accounted for with independent noise only. Remove privacy.correlation."
        if (self.noise_cohort is None) != (self.noise_population is None):
            yield "privacy.noise_cohort and privacy.noise_population go together. Set both."
        if (self.noise_cohort or 0) > (self.noise_population or 0):
            yield "privacy.noise_cohort is larger than privacy.noise_population. Lower it."
        if self.noise_cohort and self.correlation:
            yield "privacy.noise_cohort counts on amplification, which correlated noise lacks. Remove one of them."

    @property
    def adds_noise(self) -> bool:
        return bool(self.noise_multiplier or self.epsilon)


class _Aggregator(Section):
    kind: str
    tolerate: _Whole | None = setting("f: the attackers to expect in a round", None)
    mixing: bool = setting("First replace each update by the mean of its nearest", False)
    bucketing: Clients | None = setting("First average random buckets of this many updates", None)
    traits = tuple(
        conditional
        for trait in (Trait.ROBUST, Trait.CHANGES_UPLOADS)
        for conditional in (trait.unless("kind", "mean"), trait.where("mixing"), trait.where("bucketing"))
    )

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.tolerate is None and (self.mixing or self.kind in ("trimmed_mean", "krum", "multi_krum")):
            name = "aggregator.mixing" if self.mixing else f"aggregator.kind = {self.kind}"
            yield f"{name} needs aggregator.tolerate. Set it to the number of attackers to expect in a round."


class PlainRule(_Aggregator):
    kind: Literal["mean", "median", "trimmed_mean", "krum", "multi_krum", "geometric_median"]


class CenteredClipping(_Aggregator):
    kind: Literal["centered_clipping"]
    radius: Positive = setting("Clip each update to this distance from the last result")


class UserRule(_Aggregator, UserCode):
    kind: Literal["python"]


AggregatorSettings = PlainRule | CenteredClipping | UserRule
