"""One series as one of its models scores: a line of the table, and of each figure of curves."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpifed.reporting.runs import RunSummary
from mpifed.reporting.series import Series
from mpifed.reporting.target import Target


@dataclass(frozen=True)
class Criterion:
    """A score by which series are compared."""

    name: str
    column: str
    validation_column: str | None = None
    """The same score on validation samples. None for a score that is of no test set, and so may choose for itself."""
    is_personal: bool = False

    @property
    def measure(self) -> str:
        """The last word of its name, such as `accuracy`."""
        return self.name.split()[-1]

    @property
    def samples(self) -> str:
        """What it is measured on, in a word. A distance has none."""
        return {"accuracy": "test", "loss": "test"}.get(self.name, self.name.rpartition(" ")[0])

    def column_of(self, measure: str) -> str:
        """Return the column with that measure of the same model on the same samples."""
        return self.column.removesuffix(self.measure) + measure


CRITERIA = (
    Criterion("accuracy", "test_accuracy", "validation_accuracy"),
    Criterion("accuracy", "personal_accuracy", "personal_validation_accuracy", is_personal=True),
    Criterion("loss", "test_loss", "validation_loss"),
    Criterion("loss", "personal_loss", "personal_validation_loss", is_personal=True),
    Criterion("validation accuracy", "validation_accuracy", "validation_accuracy"),
    Criterion("validation loss", "validation_loss", "validation_loss"),
    Criterion("distance", "distance"),
    Criterion("training loss", "train_loss"),
)
"""A report goes by the first name that any of its runs has measured."""


class Family(NamedTuple):
    """Lines of one family are rivals: settings of one method on one problem, scored alike."""

    name: str
    algorithm: str
    problem: str
    is_personal: bool


class CostToTarget(NamedTuple):
    """What a run had spent when it first reached the target."""

    rounds: float
    seconds: float
    traffic: float
    joules: float


@dataclass(frozen=True, eq=False)
class Line:
    """A series under one criterion. A series with personal models has two lines."""

    series: Series
    criterion: Criterion
    runs: Sequence[RunSummary]
    """The runs that count: those that measured the criterion, got far enough and did not diverge."""

    @classmethod
    def of(cls, series: Series, criterion: Criterion, needs_every_seed: bool = False) -> "Line":
        runs = [run for run in series.runs if run.header.status != "diverged" and run.has(criterion.column)]
        runs = [run for run in runs if not run.ends_too_early]
        if needs_every_seed and len(runs) < len(series.runs):
            runs = []
        return cls(series, criterion, runs)

    @property
    def label(self) -> str:
        return f"{self.series.name} (personal)" if self.criterion.is_personal else self.series.name

    @property
    def family(self) -> Family:
        series = self.series
        return Family(series.family, series.algorithm, series.problem, self.criterion.is_personal)

    @property
    def is_unfinished(self) -> bool:
        return any(run.header.status != "finished" for run in self.runs)

    @property
    def seeds(self) -> frozenset[int]:
        return frozenset(run.seed for run in self.runs)

    @property
    def has_lost_a_seed(self) -> bool:
        return len(self.runs) < len(self.series.runs)

    @property
    def is_validated(self) -> bool:
        column = self.criterion.validation_column
        return column is not None and self.all_have(column)

    @property
    def judges(self) -> list[str]:
        """The columns that may choose the best round, the most fitting first. None of them is of the test set."""
        validation = self.criterion.validation_column
        if validation is None:
            return [self.criterion.column]
        if not self.is_validated:
            return []
        perplexity = validation.rpartition("_")[0] + "_perplexity"
        return [perplexity, validation] if self.all_have(perplexity) else [validation]

    @property
    def is_judged_by_perplexity(self) -> bool:
        return any(judge.endswith("perplexity") for judge in self.judges)

    @property
    def has_untrained_score(self) -> bool:
        """Whether a run has trained, and yet its last evaluation is that of round 0."""
        return any(self.last_evaluated(run) == 0 < run.rounds["round"][-1] for run in self.runs)

    def all_have(self, column: str) -> bool:
        """Return whether every run has the column. A mean over only some seeds would pass for that of all."""
        return all(run.has(column) for run in self.runs)

    def measures(self, target: Target) -> bool:
        """Return whether some run of the series has the score that the target is of."""
        return any(run.has(self.criterion.column_of(target.measure)) for run in self.series.runs)

    def last_evaluated(self, run: RunSummary) -> int:
        """Return the last round in which the run measured the criterion."""
        return int(np.flatnonzero(~np.isnan(run.rounds[self.criterion.column]))[-1])

    def finals(self, column: str) -> list[float]:
        """Return each run's value at its last evaluation, or nothing if some run lacks the column."""
        if not self.all_have(column):
            return []
        return [float(run.rounds[column][self.last_evaluated(run)]) for run in self.runs]

    def at_best_round(self, column: str, judge: str | None = None) -> list[float]:
        """Return each run's value in the round that the judge finds best, or nothing if there is no judge."""
        if not self.judges or not self.all_have(column):
            return []
        judge = judge or self.judges[0]
        values = []
        for run in self.runs:
            best_round = np.nanargmax(_sign(judge) * run.rounds[judge])
            values.append(float(run.rounds[column][best_round]))
        return values

    def merit(self, by_perplexity: bool, seeds: Set[int]) -> float:
        """Return the mean of the judge's best values with those seeds, signed so that more is better."""
        has_trained = any(run.rounds["round"][-1] for run in self.runs)
        if self.has_lost_a_seed or not has_trained:
            return -math.inf
        judge = self.judges[0] if by_perplexity else self.judges[-1]
        values = zip(self.runs, self.at_best_round(judge, judge), strict=True)
        return _sign(judge) * float(np.mean([value for run, value in values if run.seed in seeds]))

    def costs_to_target(self, target: Target) -> list[CostToTarget]:
        """Return the costs of each of the series' runs that reaches the target, even if it diverged later."""
        column = self.criterion.column_of(target.measure)
        costs = []
        for run in self.series.runs:
            if not run.has(column):
                continue
            reaching = np.flatnonzero(_sign(column) * (run.rounds[column] - target.value) >= 0)
            if len(reaching):
                first = reaching[0]
                seconds = run.rounds["sim_time"][first]
                costs.append(CostToTarget(float(first), seconds, run.traffic[first], run.rounds["joules"][first]))
        return costs


def _sign(column: str) -> int:
    """Return the factor that makes the column's larger values the better ones."""
    return 1 if column.endswith("accuracy") else -1
