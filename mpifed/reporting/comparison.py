"""Series side by side, and which of them are best. Nothing is ever chosen on the test set."""

import math
from collections import Counter
from collections.abc import Sequence

from mpifed.errors import BadInput
from mpifed.experiment.algorithm import stored_run_has
from mpifed.experiment.traits import Trait
from mpifed.front_end import option
from mpifed.reporting.line import CRITERIA, Line
from mpifed.reporting.series import Series


class Comparison:
    """The lines of a report, under the one criterion that suits their runs.

    With `tuned`, only the best line of each family is kept.
    """

    def __init__(self, series: Sequence[Series], target: float | None = None, tuned: bool = False) -> None:
        self.score_name = _first_score_measured(series)
        self.is_accuracy = self.score_name.endswith("accuracy")
        self.target = target
        self.is_tuned = tuned
        self._check_target()

        self.lines = [line for one in series for line in _lines_of(one, self.score_name)]
        self.can_choose = all(line.judges for line in self.counted_lines)
        self._by_perplexity = all(line.is_judged_by_perplexity for line in self.counted_lines)
        self.ranked = sorted(self.lines, key=lambda line: -self._merit(line))
        """The best first. They keep their own order if nothing but the test set could rank them."""
        self.at_an_edge: list[str] = []
        """The tuned settings whose best value is the least or the greatest that was tried."""
        if tuned:
            self._keep_the_best()

    @property
    def counted_lines(self) -> list[Line]:
        """The lines that have a run that counts."""
        return [line for line in self.lines if line.runs]

    def best_of_each_family(self) -> list[Line]:
        """Return the best line of each family in which one can be chosen, the best of all first."""
        best: dict[tuple[str, bool], Line] = {}
        for line in self.ranked:
            if self._merit(line) > -math.inf:
                best.setdefault(line.family, line)
        return list(best.values())

    def starred(self) -> list[Line]:
        """Return the best lines of those families that have several."""
        rivals = Counter(line.family for line in self.lines)
        return [line for line in self.best_of_each_family() if rivals[line.family] > 1]

    def _merit(self, line: Line) -> float:
        return line.merit(self._by_perplexity) if self.can_choose else -math.inf

    def _check_target(self) -> None:
        if self.target is None:
            return
        is_possible = 0 <= self.target <= 1 if self.is_accuracy else math.isfinite(self.target)
        if not is_possible:
            raise BadInput(
                f"{option('--target')} is {self.target:g}, which is no {self.score_name}. "
                "Write an accuracy of 80% as 0.8."
            )

    def _keep_the_best(self) -> None:
        if not self.can_choose:
            lacking = next(line for line in self.counted_lines if not line.is_validated)
            raise BadInput(
                f"{option('--tuned')} chooses on validation samples, and {lacking.series.name} has none. "
                "Run the sweep with partition.validation_fraction, such as 0.1."
            )
        # A family in which all diverged keeps a line too, so that the table shows it.
        winners = {line.family: line for line in reversed(self.ranked)}
        for family, winner in winners.items():
            rivals = [line.series for line in self.lines if line.family == family]
            self.at_an_edge += [f"{key} of {winner.series.family}" for key in _keys_at_an_edge(winner.series, rivals)]
        self.lines = [line for line in self.lines if line is winners[line.family]]
        self.ranked = [line for line in self.ranked if line is winners[line.family]]


def _first_score_measured(series: Sequence[Series]) -> str:
    runs = [run for one in series for run in one.runs]
    for criterion in CRITERIA:
        if any(run.has(criterion.column) for run in runs):
            return criterion.name
    return CRITERIA[-1].name


def _lines_of(series: Series, score_name: str) -> list[Line]:
    """Return a line for each model that has that score. A series without it gets one empty line."""
    criteria = [criterion for criterion in CRITERIA if criterion.name == score_name]
    measured = [criterion for criterion in criteria if any(run.has(criterion.column) for run in series.runs)]
    header = series.runs[0].header
    if stored_run_has(Trait.NO_GLOBAL_MODEL, header.config, header.launches[-1].get("algorithm_traits", ())):
        measured = measured[-1:]  # it is judged by its personal models
    return [Line.of(series, criterion) for criterion in measured or criteria[:1]]


def _keys_at_an_edge(winner: Series, rivals: Sequence[Series]) -> list[str]:
    keys = []
    for key, value in winner.settings.items():
        tried = {rival.settings[key] for rival in rivals if type(rival.settings.get(key)) in (int, float)}
        if len(tried) > 1 and value in (min(tried), max(tried)):
            keys.append(key)
    return keys
