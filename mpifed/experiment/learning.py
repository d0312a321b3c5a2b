"""The `[algorithm]`, `[local]` and `[server]` sections."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from mpifed.experiment.fields import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Section,
    Steps,
    UserCode,
    changed_keys,
    setting,
)
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_TAU_EFF_RULES = ("normalizer", "steps", "harmonic")


def _checked_tau_eff(value: Any) -> Any:
    if value in _TAU_EFF_RULES or (type(value) in (int, float) and 0 < value < math.inf):
        return value
    raise ValueError(f"should be {', '.join(_TAU_EFF_RULES)} or a positive number")


class _Algorithm(Section):
    weights: Literal["samples", "uniform"] = setting("Weigh clients by `samples`, or `uniform`ly", "samples")

    @property
    def normalizes_by_steps(self) -> bool:
        """Whether A is the step count, whatever the solver."""
        return False

    @property
    def normalizes(self) -> bool:
        """Whether each update is divided by its A."""
        return self.normalizes_by_steps


class _Global(_Algorithm):
    finetune_steps: Steps | None = setting("Also score each client after this many steps from the global model", None)


class FedNova(_Global):
    kind: Literal["fednova"]
    tau_eff: Annotated[str | float, BeforeValidator(_checked_tau_eff)] = setting(
        "`normalizer`, `steps`, `harmonic` or a number", "normalizer"
    )
    normalize_by: Literal["solver", "steps"] = setting("The `solver`'s normalizer, or `steps`", "solver")
    variance_reduction: bool = setting("Correct each gradient with control variates", False)
    traits = (
        Trait.CONTROL_VARIATES.where("variance_reduction"),
        Trait.SENDS_MORE_VECTORS.where("variance_reduction"),
        Trait.NEEDS_NORMALIZER.where("normalize_by", "solver"),
        Trait.SCALES_BY_COHORT.where("tau_eff", *_TAU_EFF_RULES),
    )

    @property
    def normalizes(self) -> bool:
        return True

    @property
    def normalizes_by_steps(self) -> bool:
        return self.normalize_by == "steps"


class Plain(_Global):
    kind: Literal["fedavg", "fedprox", "scaffold", "local"]


class FedAvg(Plain):
    def problems(self, experiment: "Sections") -> Iterator[str]:
        if experiment.local.mu:
            yield "FedAvg with local.mu above 0 is FedProx. Set local.mu = 0, or algorithm.kind = fedprox."


class FedProx(Plain):
    def problems(self, experiment: "Sections") -> Iterator[str]:
        if not experiment.local.mu:
            yield "FedProx with local.mu = 0 is FedAvg. Set local.mu, or algorithm.kind = fedavg."


class Scaffold(Plain):
    traits = (Trait.CONTROL_VARIATES, Trait.SENDS_MORE_VECTORS)


class _Unpulled(Section):
    def problems(self, experiment: "Sections") -> Iterator[str]:
        if experiment.local.mu:
            yield f"{experiment.algorithm.kind} has no proximal term of local.mu's kind. Set local.mu = 0."


class LocalOnly(_Unpulled, Plain):
    traits = (Trait.SENDS_NOTHING, Trait.NO_GLOBAL_MODEL)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        yield from super().problems(experiment)
        if self.finetune_steps:
            yield "Local-only training has a personal model already. Remove algorithm.finetune_steps."
        if experiment.server.kind != "sgd" or changed_keys(experiment.server):
            yield "Local-only training has no server step. Remove the [server] settings."
        clock = experiment.clock
        if clock.uplink_mbps or clock.downlink_mbps or clock.latency_seconds:
            yield "Local-only training sends nothing. Remove the links and the latency from [clock]."


class FedDyn(_Global):
    kind: Literal["feddyn"]
    alpha: Positive = setting("Strength of the dynamic regularizer")
    traits = (Trait.SENDS_MORE_VECTORS,)


class _Adapting(_Unpulled, _Algorithm):
    traits = (Trait.SCALES_BY_COHORT.where("normalize_by"),)
    inner_lr: Positive = setting("Rate of the inner steps")
    normalize_by: Literal["steps"] | None = setting("`steps` applies FedNova's rule", None)

    @property
    def normalizes_by_steps(self) -> bool:
        return self.normalize_by == "steps"


class PFedMe(_Adapting):
    kind: Literal["pfedme"]
    lam: Positive = setting("Pull between the personal and the local model")
    inner_steps: Count = setting("Inner steps on each batch", 5)


class PerFedAvg(_Adapting):
    kind: Literal["perfedavg"]
    hessian_free: bool = setting("Add the finite-difference Hessian term", False)


class Ditto(_Unpulled, _Algorithm):
    kind: Literal["ditto"]
    lam: NonNegative = setting("Pull of the personal model towards the global one")


class FedRep(_Algorithm):
    kind: Literal["fedrep"]
    traits = (Trait.PERSONAL_LAYERS, Trait.NO_GLOBAL_MODEL, Trait.SCALES_BY_COHORT.where("normalize_by"))
    head_steps: Steps = setting("Steps on the personal layers, before those on the rest")
    normalize_by: Literal["steps"] | None = setting("`steps` applies FedNova's rule", None)

    @property
    def normalizes_by_steps(self) -> bool:
        return self.normalize_by == "steps"


class UserAlgorithm(_Global, UserCode):
    kind: Literal["python"]


AlgorithmSettings = FedNova | Plain | FedDyn | PFedMe | PerFedAvg | Ditto | FedRep | UserAlgorithm


class _Local(Section):
    lr: Positive = setting("Local learning rate", 0.01)
    batch_size: Count = setting("Samples in a batch", 32)
    mu: NonNegative = setting("Proximal pull towards the downloaded model", 0.0)
    weight_decay: NonNegative = setting("Added to the gradient; decoupled under `adamw`", 0.0)
    clip_norm: Positive | None = setting("Clip the loss gradient to this norm", None)
    decay_rounds: list[Count] | None = setting("Multiply `lr` by `decay_factor` after these rounds", None)
    decay_factor: Annotated[float, Field(gt=0, le=1)] | None = setting("Goes with `decay_rounds`", None)
    cosine_rounds: Count | None = setting("Lower `lr` along half a cosine over this many rounds", None)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.decay_rounds and self.decay_factor is None:
            yield "local.decay_rounds needs local.decay_factor. Set it, for instance to 0.1."
        if self.decay_rounds is None and self.decay_factor is not None:
            yield "local.decay_factor needs local.decay_rounds. List the rounds after which it applies."
        if self.decay_rounds and self.cosine_rounds:
            yield "local.decay_rounds and local.cosine_rounds are two schedules. Keep one."

    def rate(self, round_number: int) -> float:
        """The learning rate of a round, counted from 1."""
        if self.cosine_rounds:
            elapsed = min(round_number, self.cosine_rounds) - 1
            return self.lr * math.cos(math.pi / 2 * elapsed / self.cosine_rounds) ** 2
        cuts = sum(after < round_number for after in self.decay_rounds or ())
        return self.lr * (self.decay_factor or 1.0) ** cuts


class Sgd(_Local):
    kind: Literal["sgd"]
    momentum: Fraction = setting("As in `torch.optim.SGD`; restarts each round", 0.0)
    nesterov: bool = setting("Nesterov's form of momentum", False)
    within_round_decay: Annotated[float, Field(gt=0, le=1)] = setting("Multiplies `lr` at each step", 1.0)

    def problems(self, experiment: "Sections") -> Iterator[str]:
        yield from super().problems(experiment)
        if self.nesterov and not self.momentum:
            yield "local.nesterov needs local.momentum above 0. Set it."

    @property
    def coupled_decay(self) -> float:
        """The weight decay that is part of the gradient."""
        return self.weight_decay

    @property
    def is_plain(self) -> bool:
        """Whether a step adds a multiple of the loss gradient, and does nothing else."""
        return not (self.momentum or self.weight_decay or self.clip_norm)


class AdamW(_Local):
    kind: Literal["adamw"]
    traits = (Trait.ADAPTIVE_SOLVER,)
    coupled_decay: ClassVar[float] = 0.0
    is_plain: ClassVar[bool] = False


Local = Sgd | AdamW


class ServerSgd(Section):
    kind: Literal["sgd"]
    lr: Positive = setting("Server learning rate", 1.0)
    momentum: Fraction = setting("Server momentum", 0.0)


class ServerAdaptive(Section):
    kind: Literal["adam", "yogi", "adagrad"]
    lr: Positive = setting("Server learning rate", 0.01)


Server = ServerSgd | ServerAdaptive
