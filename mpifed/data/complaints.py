"""Errors and warnings about single samples, from code that sees only one column of values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from mpifed.data.samples import Samples
from mpifed.errors import BadInput


@dataclass(frozen=True)
class Complaints:
    """Words each problem with its sample's file and place, and collects the warnings."""

    about: Callable[[int, str], str]
    """It makes a message of a row and a problem."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def across(cls, portions: Sequence[Samples]) -> Self:
        """Return complaints whose rows count through all the portions."""

        def about(row: int, problem: str) -> str:
            for samples in portions:
                if row < len(samples.y):
                    break
                row -= len(samples.y)
            return samples.about(row, problem)

        return cls(about)

    def error(self, row: int, problem: str) -> BadInput:
        return BadInput(self.about(row, problem))

    def warn(self, row: int, problem: str) -> None:
        self.warnings.append(self.about(row, problem))
