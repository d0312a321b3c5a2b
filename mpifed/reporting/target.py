"""The score that `--target` asks the runs to reach."""

import math
from dataclasses import dataclass

from mpifed.errors import BadInput
from mpifed.front_end import option

MEASURES = ("accuracy", "loss", "perplexity")
_RANGES = {
    "accuracy": (0, 1, "Write an accuracy of 80% as 0.8, and a loss as loss=0.5."),
    "perplexity": (1, math.inf, "A perplexity is at least 1."),
}
_ANY_NUMBER = (-math.inf, math.inf, "Give a finite number.")


@dataclass(frozen=True)
class Target:
    """An accuracy to rise to, or any other measure to fall to."""

    measure: str
    value: float

    @classmethod
    def read(cls, given: float | str, default_measure: str) -> "Target":
        """Read a target such as `loss=0.5`. A number alone is of the default measure."""
        measure, equals, number = (part.strip() for part in str(given).rpartition("="))
        refusal = BadInput(
            f"{option('--target')} is {given}. Give a number, or name it as in accuracy=0.8, loss=0.5 or perplexity=20."
        )
        if equals and measure not in MEASURES:
            raise refusal
        try:
            target = cls(measure or default_measure, float(number))
        except ValueError:
            raise refusal from None

        least, most, cure = _RANGES.get(target.measure, _ANY_NUMBER)
        if not (math.isfinite(target.value) and least <= target.value <= most):
            raise BadInput(f"{option('--target')} is {target.value:g}, which is no {target.measure}. {cure}")
        return target

    def worded(self, samples: str) -> str:
        """Word it as in "test loss at most 0.5"."""
        if self.measure == "accuracy":
            return f"{samples} accuracy at least {100 * self.value:.10g}%"
        return f"{samples} {self.measure} at most {self.value:.10g}".lstrip()
