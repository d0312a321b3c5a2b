"""The `[run]` section: where and how precisely a run computes, and how often it evaluates and saves."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from mpifed.experiment.fields import (
    Count,
    NonNegative,
    Positive,
    Section,
    setting,
)
from mpifed.experiment.traits import Trait

if TYPE_CHECKING:
    from mpifed.experiment.sections import Sections


class Run(Section):
    """How the experiment is carried out."""

    device: Literal["auto", "cpu", "cuda", "xpu"] = setting("`auto`, `cpu`, `cuda` or `xpu`", "auto")
    dtype: Literal["float32", "float64"] = setting("`float32` or `float64`", "float32")
    precision: Literal["full", "tf32", "bfloat16"] = setting(
        "Of the model's arithmetic: `full`, `tf32` (on GPUs) or `bfloat16`. Weights and sums keep `dtype`", "full"
    )
    memory_gib: Positive | None = setting("For a rank's blocks and data on its device; its free share if unset", None)
    threads: Annotated[int, Field(ge=1, le=1024)] = setting("Threads a rank", 1)
    engine: Literal["auto", "compiled", "stacked", "vmapped", "single"] = setting(
        "`auto`, `compiled`, `stacked`, `vmapped` or `single`", "auto"
    )
    eval_every: Annotated[int, Field(ge=0)] = setting("Rounds between evaluations; 0 for first and last", 1)
    eval_seconds: Positive | None = setting("Simulated time between evaluations, in place of `eval_every`", None)
    eval_batch_size: Count | None = setting("Samples evaluated at once; from their size if unset", None)
    gradient_norm: bool = setting("Also measure the true objective's gradient when evaluating", False)
    keep_best: bool = setting("Also keep the model of the best round on the validation samples", False)
    tensorboard: bool = setting("Also write TensorBoard's event files into the run's folder", False)
    checkpoint_seconds: NonNegative = setting("Real time between checkpoints", 300.0)
    checkpoint_rounds: Count | None = setting("Also checkpoint every this many rounds", None)
    cuda_aware: bool = setting("Hand GPU memory straight to a CUDA-aware MPI", False)
    traits = (
        Trait.MEASURES_GLOBAL_LOSS.where("gradient_norm"),
        Trait.CHOOSES_BY_VALIDATION.where("keep_best"),
    )

    def problems(self, experiment: "Sections") -> Iterator[str]:
        if self.cuda_aware and self.device == "cpu":
            yield "run.cuda_aware means nothing with run.device = cpu. Remove one of them."
        if self.precision != "full" and self.dtype != "float32":
            yield f"run.precision = {self.precision} rounds float32, and run.dtype is {self.dtype}. Remove one of them."
        if self.precision == "bfloat16" and self.engine not in ("auto", "single"):
            yield f"The {self.engine} engine has no bfloat16. Set run.engine = auto, or another run.precision."
