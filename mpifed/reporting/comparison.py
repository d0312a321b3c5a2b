"""Series side by side: one line for each series and model, and which of them are best."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.algorithm import stored_run_has
from mpifed.experiment.traits import Trait
from mpifed.front_end import option
from mpifed.reporting.runs import Run, Series


@dataclass(frozen=True)
class Measure:
    name: str
    model: str
    column: str
    validation: str | None = None


def sign_of(column: str) -> int:
    """Makes larger values the better ones."""
    return 1 if column.endswith("accuracy") else -1


# A report uses the first kind that any of its runs has.
MEASURES = (
    Measure("accuracy", "global", "test_accuracy", "validation_accuracy"),
    Measure("accuracy", "personal", "personal_accuracy", "personal_validation_accuracy"),
    Measure("loss", "global", "test_loss", "validation_loss"),
    Measure("loss", "personal", "personal_loss", "personal_validation_loss"),
    Measure("validation accuracy", "global", "validation_accuracy", "validation_accuracy"),
    Measure("validation loss", "global", "validation_loss", "validation_loss"),
    Measure("distance", "global", "distance"),
    Measure("training loss", "global", "train_loss"),
)


@dataclass(frozen=True, eq=False)
class Line:
    series: Series
    measure: Measure
    runs: Sequence[Run]
    """Those that count: all that measured it and did not diverge."""

    @property
    def label(self) -> str:
        return self.series.name + " (personal)" * (self.measure.model == "personal")

    @property
    def family(self) -> tuple[str, str]:
        return self.series.family, self.measure.model

    @property
    def validated(self) -> bool:
        column = self.measure.validation
        return column is not None and self.all_have(column)

    def last_evaluated(self, run: Run) -> int:
        return int(np.flatnonzero(~np.isnan(run.rounds[self.measure.column]))[-1])

    def all_have(self, column: str) -> bool:
        """A mean over only some of the seeds would pass for that of all."""
        return all(run.has(column) for run in self.runs)

    def finals(self, column: str) -> list[float]:
        if not self.all_have(column):
            return []
        return [float(run.rounds[column][self.last_evaluated(run)]) for run in self.runs]

    @property
    def judges(self) -> list[str]:
        """The columns that may choose its best round, the most fitting first. None is of the test set."""
        if self.measure.validation is None:
            return [self.measure.column]
        if not self.validated:
            return []
        perplexity = self.measure.validation.rpartition("_")[0] + "_perplexity"
        return [perplexity, self.measure.validation] if self.all_have(perplexity) else [self.measure.validation]

    def at_best_round(self, column: str, judge: str | None = None) -> list[float]:
        """It is empty without validation samples."""
        if not self.judges or not self.all_have(column):
            return []
        judge = judge or self.judges[0]
        return [float(run.rounds[column][np.nanargmax(sign_of(judge) * run.rounds[judge])]) for run in self.runs]

    def merit(self, by_perplexity: bool) -> float:
        if len(self.runs) < len(self.series.runs):
            return -math.inf
        judge = self.judges[0 if by_perplexity else -1]
        return sign_of(judge) * float(np.mean(self.at_best_round(judge, judge)))

    def to_target(self, target: float) -> list[tuple[float, float, float]]:
        """Rounds, simulated time and bytes, for each of the series' runs that gets there."""
        reached, column = [], self.measure.column
        for run in self.series.runs:
            rows = np.flatnonzero(sign_of(column) * (run.rounds[column] - target) >= 0) if run.has(column) else ()
            for row in rows[:1]:
                reached.append((float(row), run.rounds["sim_time"][row], run.traffic[row]))
        return reached


class Comparison:
    def __init__(self, series: Sequence[Series], target: float | None = None, tuned: bool = False) -> None:
        runs = [run for one in series for run in one.runs]
        self.kind = next((one for one in MEASURES if any(run.has(one.column) for run in runs)), MEASURES[-1]).name
        self.is_accuracy = self.kind.endswith("accuracy")
        if target is not None and not (0 <= target <= 1 if self.is_accuracy else math.isfinite(target)):
            raise BadInput(
                f"{option('--target')} is {target:g}, which is no {self.kind}. Write an accuracy of 80% as 0.8."
            )
        self.target, self.lines = target, [line for one in series for line in _lines(one, self.kind)]
        self.validated = all(line.validated for line in self.lines if line.runs)
        counted = [line for line in self.lines if line.runs]
        self.can_choose = all(line.judges for line in counted)
        self.by_perplexity = self.can_choose and all(line.judges[0].endswith("perplexity") for line in counted)
        self.ranked = sorted(self.lines, key=lambda line: -self._merit(line))
        """In their own order, if nothing but the test set could rank them."""
        self.is_tuned, self.at_an_edge = tuned, list[str]()
        if tuned:
            self._keep_the_best()

    def best_of_each_family(self) -> list[Line]:
        best: dict[tuple[str, str], Line] = {}
        for line in self.ranked:
            if self._merit(line) > -math.inf:
                best.setdefault(line.family, line)
        return list(best.values())

    def starred(self) -> list[Line]:
        """The best of those families that have several."""
        rivals = Counter(line.family for line in self.lines)
        return [line for line in self.best_of_each_family() if rivals[line.family] > 1]

    def _merit(self, line: Line) -> float:
        return line.merit(self.by_perplexity) if self.can_choose else -math.inf

    def _keep_the_best(self) -> None:
        if not self.can_choose:
            lacking = next(line for line in self.lines if line.runs and not line.validated)
            raise BadInput(
                f"{option('--tuned')} chooses on validation samples, and {lacking.series.name} has none. "
                "Run the sweep with partition.validation_fraction, such as 0.1."
            )
        # A family in which all diverged keeps a line too, so that the table shows it.
        best = {line.family: line for line in reversed(self.ranked)}
        for family, winner in best.items():
            rivals = [line.series.settings for line in self.lines if line.family == family]
            for key, value in winner.series.settings.items():
                tried = {one[key] for one in rivals if type(one.get(key)) in (int, float)}
                if len(tried) > 1 and value in (min(tried), max(tried)):
                    self.at_an_edge.append(f"{key} of {winner.series.family}")
        self.lines, self.ranked = (
            [line for line in some if best[line.family] is line] for some in (self.lines, self.ranked)
        )


def _lines(series: Series, kind: str) -> list[Line]:
    measures = [measure for measure in MEASURES if measure.name == kind]
    present = [measure for measure in measures if any(run.has(measure.column) for run in series.runs)]
    header = series.runs[0].header
    if stored_run_has(Trait.TRAINS_ALONE, header.config, header.launches[-1].get("algorithm_traits", ())):
        present = present[-1:]  # its global model is never trained
    return [
        Line(
            series, measure, [run for run in series.runs if run.header.status != "diverged" and run.has(measure.column)]
        )
        for measure in present or measures[:1]
    ]
