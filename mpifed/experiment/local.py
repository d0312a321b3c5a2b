"""The `[local]` section: the solver that each client runs, and its learning rate in each round."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from mpifed.experiment.fields import BelowOne, Count, NonNegative, Positive, Section, setting
from mpifed.experiment.traits import Trait, Traits

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections

_Factor = Annotated[float, Field(gt=0, le=1)]


class _Solver(Section):
    """The keys that both solvers have."""

    lr: Positive = setting("Local learning rate", 0.01)
    batch_size: Count = setting("Samples in a batch", 32)
    mu: NonNegative = setting("Proximal pull towards the downloaded model", 0.0)
    weight_decay: NonNegative = setting("Added to the gradient; decoupled under `adamw`", 0.0)
    clip_norm: Positive | None = setting("Clip the loss gradient to this norm", None)
    decay_rounds: list[Count] | None = setting("Multiply `lr` by `decay_factor` after these rounds", None)
    decay_factor: _Factor | None = setting("Goes with `decay_rounds`", None)
    cosine_rounds: Count | None = setting("Lower `lr` along half a cosine over this many rounds", None)
    warmup_rounds: Count | None = setting("Until then, round r has r / `warmup_rounds` of its rate", None)
    keep_state: bool = setting("Each client keeps its momentum, or AdamW's moments, between jobs", False)
    sam_radius: NonNegative = setting("FedSAM: take each gradient this far uphill", 0.0)
    traits: ClassVar[Traits] = (Trait.PROXIMAL.where("mu"), Trait.KEEPS_SOLVER_STATE.where("keep_state"))

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.decay_rounds and self.decay_factor is None:
            yield "local.decay_rounds needs local.decay_factor. Set it, for instance to 0.1."
        if self.decay_rounds is None and self.decay_factor is not None:
            yield "local.decay_factor needs local.decay_rounds. List the rounds after which it applies."
        if self.decay_rounds and self.cosine_rounds:
            yield "local.decay_rounds and local.cosine_rounds are two schedules. Keep one."

    @property
    def passes(self) -> int:
        """The backward passes that go into each gradient which the solver gets."""
        return 2 if self.sam_radius else 1

    def rate(self, round_number: int) -> float:
        """Return the learning rate of a round, counted from 1."""
        rate = self._decayed_rate(round_number)
        if self.warmup_rounds and round_number < self.warmup_rounds:
            return rate * round_number / self.warmup_rounds
        return rate

    def _decayed_rate(self, round_number: int) -> float:
        if self.cosine_rounds:
            elapsed = min(round_number, self.cosine_rounds) - 1
            return self.lr * math.cos(math.pi / 2 * elapsed / self.cosine_rounds) ** 2
        if self.decay_rounds and self.decay_factor:
            cuts = sum(after < round_number for after in self.decay_rounds)
            return self.lr * self.decay_factor**cuts
        return self.lr


class Sgd(_Solver):
    """Stochastic gradient descent, as `torch.optim.SGD` does it."""

    kind: Literal["sgd"]
    momentum: BelowOne = setting("As in `torch.optim.SGD`", 0.0)
    nesterov: bool = setting("Nesterov's form of momentum", False)
    within_round_decay: _Factor = setting("Multiplies `lr` at each step", 1.0)
    is_adaptive: ClassVar[bool] = False
    decoupled_decay: ClassVar[float] = 0.0

    def problems(self, experiment: "Sections") -> Iterator[str]:
        yield from super().problems(experiment)
        if self.nesterov and not self.momentum:
            yield "local.nesterov needs local.momentum above 0. Set it."
        if self.keep_state and not self.momentum:
            yield "local.keep_state has nothing to keep under plain SGD. Set local.momentum, or local.kind = adamw."

    @property
    def coupled_decay(self) -> float:
        """The weight decay that is part of the gradient."""
        return self.weight_decay

    @property
    def is_plain(self) -> bool:
        """Whether a step adds a multiple of the loss gradient, and does nothing else."""
        return not (self.momentum or self.weight_decay or self.clip_norm)


class AdamW(_Solver):
    """Adam with decoupled weight decay, as `torch.optim.AdamW` does it.

    Loshchilov and Hutter, 2019, "Decoupled Weight Decay Regularization".
    """

    kind: Literal["adamw"]
    betas: Annotated[list[BelowOne], Field(min_length=2, max_length=2)] = setting(
        "How slowly the two moments forget", [0.9, 0.999]
    )
    traits = (Trait.ADAPTIVE_SOLVER,)
    is_adaptive: ClassVar[bool] = True
    is_plain: ClassVar[bool] = False
    # The engines read the same numbers from every solver.
    momentum: ClassVar[float] = 0.0
    nesterov: ClassVar[bool] = False
    within_round_decay: ClassVar[float] = 1.0
    coupled_decay: ClassVar[float] = 0.0

    @property
    def decoupled_decay(self) -> float:
        """The weight decay that shrinks the parameters, apart from the gradient."""
        return self.weight_decay


SolverSettings = Sgd | AdamW
