"""The `[cohort]`, `[work]`, `[clock]`, `[stop]` and `[run]` sections."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationInfo

from mpifed.errors import BadInput
from mpifed.experiment.fields import (
    MAX_STEPS,
    Clients,
    Count,
    FilePath,
    Fraction,
    NonNegative,
    Positive,
    Section,
    Steps,
    UserCode,
    setting,
)
from mpifed.experiment.mistakes import checked_kind, checked_table
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

MAX_SPREAD = 10
Spread = Annotated[float, Field(ge=0, le=MAX_SPREAD)]


class _Cohort(Section):
    min_separation: Count | None = setting("A client that was used is not drawn for this many rounds", None)

    def updates_a_round(self, clients: int) -> float:
        """If nobody drops out."""
        return clients


class Everyone(_Cohort):
    kind: Literal["all"]


class _Drawn(_Cohort):
    size: Clients

    def updates_a_round(self, clients: int) -> float:
        return self.size


class UniformCohort(_Drawn):
    kind: Literal["uniform"]
    size: Clients = setting("Clients drawn each round, without replacement")
    keep: Clients | None = setting("Use only this many first arrivals", None)
    renormalize: bool = setting("Scale the weights of the updates used to sum to 1", True)
    traits = (Trait.KEEPS_SAMPLE_WEIGHTS.where("renormalize", False),)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if (self.keep or 0) > self.size:
            yield f"cohort.keep is {self.keep}, more than cohort.size, {self.size}. Lower it."

    def updates_a_round(self, clients: int) -> float:
        return self.keep or self.size


class WeightedCohort(_Drawn):
    kind: Literal["weighted"]
    size: Clients = setting("Draws each round, with replacement, by the clients' weights")


class PoissonCohort(_Cohort):
    kind: Literal["poisson"]
    rate: Annotated[float, Field(gt=0, le=1)] = setting("Each client's chance of being drawn")

    def updates_a_round(self, clients: int) -> float:
        return self.rate * clients


class PowerOfChoice(_Drawn):
    traits = (Trait.CHOOSES_BY_TRAINING, Trait.MEASURES_GLOBAL_LOSS)
    kind: Literal["power_of_choice"]
    size: Clients = setting("The candidates with the highest loss that train")
    candidates: Clients = setting("Clients drawn by their weights, whose loss is measured")

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.size > self.candidates:
            yield f"cohort.size is {self.size}, more than cohort.candidates, {self.candidates}. Lower it."


class UserCohort(_Cohort, UserCode):
    traits = (Trait.CHOOSES_BY_TRAINING,)
    kind: Literal["python"]


class Buffered(_Cohort):
    kind: Literal["buffered"]
    concurrency: Clients = setting("Clients training at once")
    buffer: Clients = setting("Updates that end a round")
    staleness_power: NonNegative = setting("An update counts (1 + staleness) to the minus this", 0.5)
    traits = (Trait.ASYNCHRONOUS,)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.buffer > self.concurrency:
            yield f"cohort.buffer is {self.buffer}, more than cohort.concurrency, {self.concurrency}. Lower it."

    def updates_a_round(self, clients: int) -> float:
        return self.buffer


CohortSettings = Everyone | UniformCohort | WeightedCohort | Buffered | PoissonCohort | PowerOfChoice | UserCohort


class Lognormal(Section):
    kind: Literal["lognormal"]
    median: Positive = setting("Median")
    sigma: Spread = setting("Standard deviation of the logarithm")


class Uniform(Section):
    kind: Literal["uniform"]
    low: NonNegative = setting("Smallest value")
    high: Positive = setting("Largest value")


class Exponential(Section):
    kind: Literal["exponential"]
    mean: Positive = setting("Mean before the shift")
    shift: NonNegative = setting("Added to each value", 0.0)


class Pareto(Section):
    kind: Literal["pareto"]
    scale: Positive = setting("Smallest value")
    shape: Annotated[float, Field(ge=0.1)] = setting("Tail index; smaller is heavier")


Distribution = Lognormal | Uniform | Exponential | Pareto
DISTRIBUTIONS: dict[str, type[Section]] = {
    "lognormal": Lognormal,
    "uniform": Uniform,
    "exponential": Exponential,
    "pareto": Pareto,
}


class Range(Section):
    low: Steps = setting("Smallest whole number drawn")
    high: Steps = setting("Largest whole number drawn")


def _table(key: str, tables: tuple[type[Section], ...], value: Any) -> Any:
    return checked_table(key, Range, value) if tables == (Range,) else checked_kind(key, DISTRIBUTIONS, value)


def _per_client(
    section: str, tables: tuple[type[Section], ...], *, whole: bool = False, zero: bool = False
) -> BeforeValidator:
    """Admit a number, a list of numbers, or one of `tables`."""
    types, largest = ((int,), MAX_STEPS) if whole else ((int, float), math.inf)
    number = f"a whole number from 1 to {MAX_STEPS:,}" if whole else f"a {'' if zero else 'positive '}number"
    table_name = "{ low, high }" if tables == (Range,) else "a distribution"

    def check(value: Any, info: ValidationInfo) -> Any:
        key = f"{section}.{info.field_name}"
        if isinstance(value, Mapping | Section):
            table = _table(key, tables, value)
            if isinstance(table, Range | Uniform) and table.low > table.high:
                raise BadInput(f"{key}.low is above {key}.high. Swap them.")
            return table
        for item in value if isinstance(value, list) and value else [value]:
            valid = type(item) in types and abs(item) < 1e300 and 0 <= item <= largest
            if not valid or not (item or zero):
                raise ValueError(f"should be {number}, a list with one a client, or {table_name}")
        return value

    return BeforeValidator(check)


PerClient = float | list[float] | Distribution
_POSITIVE = _per_client("clock", get_args(Distribution))
_NON_NEGATIVE = _per_client("clock", get_args(Distribution), zero=True)


class EpochsWork(Section):
    kind: Literal["epochs"]
    epochs: Annotated[int | float | list[int | float] | Range, _per_client("work", (Range,))] = setting(
        "Passes over the client's samples: a number, a list or `{ low, high }`", 1
    )


class StepsWork(Section):
    kind: Literal["steps"]
    steps: Annotated[int | list[int] | Range, _per_client("work", (Range,), whole=True)] = setting(
        "Local steps: a number, a list or `{ low, high }`"
    )


class TimedWork(Section):
    kind: Literal["deadline", "slowest", "scaled_batch"]
    seconds: Positive = setting("Simulated length of a round")
    max_steps: Steps | None = setting("No client takes more steps", None)
    traits = (Trait.FIXES_ROUND_LENGTH,)


Work = EpochsWork | StepsWork | TimedWork


class Clock(Section):
    step_seconds: Annotated[PerClient, _POSITIVE] = setting(
        "Time for one gradient on one batch: a number, a list or a distribution", 1.0
    )
    jitter: Spread = setting("Each round multiplies that time by exp(jitter N(0, 1))", 0.0)
    uplink_mbps: Annotated[PerClient, _POSITIVE] | None = setting("Upload rate, in the same forms", None)
    downlink_mbps: Annotated[PerClient, _POSITIVE] | None = setting("Download rate, likewise", None)
    latency_seconds: Annotated[PerClient, _NON_NEGATIVE] = setting("Added to each transfer, likewise", 0.0)
    compute_watts: Annotated[PerClient, _NON_NEGATIVE] | None = setting("Power while computing, likewise", None)
    radio_watts: Annotated[PerClient, _NON_NEGATIVE] | None = setting("Power while transferring, likewise", None)
    dropout: Fraction = setting("Chance that a client vanishes in mid-round", 0.0)
    devices: FilePath | None = setting("CSV with a row a device, and a column for any of the keys above", None)
    availability: FilePath | None = setting("CSV of the intervals in which clients are online", None)
    real_time: NonNegative = setting("Really wait this fraction of the simulated delays", 0.0)


class Stop(Section):
    patience: Count | None = setting("Finish after this many evaluations without a better validation score", None)
    accuracy: Annotated[float, Field(gt=0, le=1)] | None = setting("Finish at this validation accuracy", None)
    loss: float | None = setting("Finish at this validation loss", None)
    sim_seconds: Positive | None = setting("Finish with the round that reaches this simulated time", None)
    epsilon: Positive | None = setting("Finish before the round that would pass this epsilon", None)
    traits = tuple(Trait.CHOOSES_BY_VALIDATION.unless(key, None) for key in ("patience", "accuracy", "loss"))

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.by_validation and not experiment.run.eval_every:
            yield f"stop.{self.by_validation[0]} needs evaluations. Set run.eval_every above 0."
        if self.epsilon and not experiment.has(Trait.ADDS_NOISE):
            yield "stop.epsilon needs noise. Set privacy.clip_norm and a privacy.noise_multiplier above 0."

    @property
    def by_validation(self) -> list[str]:
        return [key for key in ("patience", "accuracy", "loss") if getattr(self, key) is not None]


class Run(Section):
    device: Literal["auto", "cpu", "cuda", "xpu"] = setting("`auto`, `cpu`, `cuda` or `xpu`", "auto")
    dtype: Literal["float32", "float64"] = setting("`float32` or `float64`", "float32")
    precision: Literal["full", "tf32", "bfloat16"] = setting(
        "Of the model's arithmetic: `full`, `tf32` (on GPUs) or `bfloat16`. Weights and sums keep `dtype`", "full"
    )
    memory_gib: Positive | None = setting("For a rank's blocks and data on its device; its free share if unset", None)
    threads: Annotated[int, Field(ge=1, le=1024)] = setting("Threads a rank", 1)
    engine: Literal["auto", "compiled", "stacked", "single"] = setting(
        "`auto`, `compiled`, `stacked` or `single`", "auto"
    )
    eval_every: Annotated[int, Field(ge=0)] = setting("Rounds between evaluations; 0 for first and last", 1)
    eval_batch_size: Count | None = setting("Samples evaluated at once; from their size if unset", None)
    gradient_norm: bool = setting("Also measure the true objective's gradient when evaluating", False)
    keep_best: bool = setting("Also keep the model of the best round on the validation samples", False)
    tensorboard: bool = setting("Also write TensorBoard's event files into the run's folder", False)
    checkpoint_seconds: NonNegative = setting("Real time between checkpoints", 300.0)
    checkpoint_rounds: Count | None = setting("Also checkpoint every this many rounds", None)
    cuda_aware: bool = setting("Hand GPU memory straight to a CUDA-aware MPI", False)
    traits = (
        Trait.MEASURES_GLOBAL_LOSS.where("gradient_norm"),
        Trait.SCORES_GLOBAL_MODEL.where("keep_best"),
        Trait.CHOOSES_BY_VALIDATION.where("keep_best"),
    )

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.cuda_aware and self.device == "cpu":
            yield "run.cuda_aware means nothing with run.device = cpu. Remove one of them."
        if self.precision != "full" and self.dtype != "float32":
            yield f"run.precision = {self.precision} rounds float32, and run.dtype is {self.dtype}. Remove one of them."
        if self.precision == "bfloat16" and self.engine not in ("auto", "single"):
            yield f"The {self.engine} engine has no bfloat16. Set run.engine = auto, or another run.precision."

    def is_regular(self, round_number: int) -> bool:
        """Whether a run of any length evaluates that round, and not only one that ends with it."""
        return not (round_number % self.eval_every if self.eval_every else round_number)
