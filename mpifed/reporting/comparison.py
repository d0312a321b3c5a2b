"""Series side by side, and which of them are best. Nothing is ever chosen on the test set."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mpifed.errors import BadInput
from mpifed.experiment.algorithm import stored_run_has
from mpifed.experiment.traits import Trait
from mpifed.front_end import option
from mpifed.reporting.line import CRITERIA, Criterion, Family, Line
from mpifed.reporting.series import Series
from mpifed.reporting.target import Target


class Comparison:
    """The lines of a report, under the one criterion that suits their runs.

    With `tuned`, only the best line of each family is kept. `at` is the simulated time at which the runs have been cut.
    """

    def __init__(
        self, series: Sequence[Series], target: float | str | None = None, tuned: bool = False, at: float | None = None
    ) -> None:
        self.criterion = _first_criterion_measured(series)
        self.score_name = self.criterion.name
        self.is_accuracy = self.score_name.endswith("accuracy")
        self.target = None if target is None else Target.read(target, self.criterion.measure)
        self.is_tuned = tuned
        self.at = at
        self.too_short = [one for one in series if any(run.ends_too_early for run in one.runs)]
        """The series with a run that ends before `at`. Tuning passes over them."""

        self.lines = [line for one in series for line in _lines_of(one, self.score_name, at is not None)]
        self._check_time()
        self._check_evaluations()
        self._check_target()
        self.can_choose = all(line.judges for line in self.counted_lines)
        self._by_perplexity = all(line.is_judged_by_perplexity for line in self.counted_lines)
        self._seeds_of_rivals = _seeds_by_family(self.lines)
        self.ranked = sorted(self.lines, key=lambda line: -self._merit(line))
        """The best first. They keep their own order if nothing but the test set could rank them."""
        self.at_an_edge: list[str] = []
        """The tuned settings whose best value is the least or the greatest that was tried."""
        self.undecided: list[str] = []
        """The lines of the families in which tuning could choose none."""
        if tuned:
            self._keep_the_best()

    @property
    def counted_lines(self) -> list[Line]:
        """The lines that have a run that counts."""
        return [line for line in self.lines if line.runs]

    @property
    def with_unequal_seeds(self) -> list[str]:
        """The families whose settings were not all run with the same seeds."""
        return list(dict.fromkeys(family.name for family, seeds in self._seeds_of_rivals.items() if len(seeds) > 1))

    @property
    def has_one_problem(self) -> bool:
        return len({line.family.problem for line in self.lines}) == 1

    def best_of_each_family(self) -> list[Line]:
        """Return the best line of each family in which one can be chosen, the best of all first."""
        best: dict[Family, Line] = {}
        for line in self.ranked:
            if self._merit(line) > -math.inf:
                best.setdefault(line.family, line)
        seeds_of_winners = [line.seeds for line in best.values()]
        return sorted(best.values(), key=lambda line: -self._merit_beside(line, seeds_of_winners))

    def starred(self) -> list[Line]:
        """Return the best lines of those families that have several."""
        rivals = Counter(line.family for line in self.lines)
        return [line for line in self.best_of_each_family() if rivals[line.family] > 1]

    def _merit(self, line: Line) -> float:
        return self._merit_beside(line, self._seeds_of_rivals.get(line.family, ()))

    def _merit_beside(self, line: Line, seeds_of_rivals: Iterable[frozenset[int]]) -> float:
        """Judge rivals on the seeds that they share, if any. Otherwise one might win by lacking a hard seed."""
        if not self.can_choose:
            return -math.inf
        shared = line.seeds.intersection(*seeds_of_rivals)
        return line.merit(self._by_perplexity, shared or line.seeds)

    def _check_target(self) -> None:
        if self.target is None or any(line.measures(self.target) for line in self.lines):
            return
        raise BadInput(
            f"{option('--target')} names the {self.target.measure}, which none of these runs has measured. "
            f"A number alone is a target for their {self.score_name}."
        )

    def _check_time(self) -> None:
        if not all(line.series in self.too_short for line in self.lines):
            return
        reach = max(min(run.rounds["sim_time"][-1] for run in one.runs) for one in self.too_short)
        raise BadInput(
            f"{option('--at')} is {self.at:g}, and no series has come further than {reach:.10g} simulated seconds with "
            "all its seeds. Choose an earlier time, or run them for longer."
        )

    def _check_evaluations(self) -> None:
        """The untrained model's score must not pass for that of a run that has trained."""
        if self.at is None:
            return
        for line in self.lines:
            if line.has_untrained_score:
                raise BadInput(
                    f"{option('--at')} is {self.at:g}, and by then {line.series.name} had not been evaluated since it "
                    "began to train. Choose a later time, or lower run.eval_every or run.eval_seconds."
                )

    def _keep_the_best(self) -> None:
        if not self.can_choose:
            lacking = next(line for line in self.counted_lines if not line.is_validated)
            raise BadInput(
                f"{option('--tuned')} chooses on validation samples, and {lacking.series.name} has none. "
                "Run the sweep with partition.validation_fraction, such as 0.1."
            )
        winners = {line.family: line for line in self.best_of_each_family()}
        losers = [line for line in self.lines if line.family in winners and line is not winners[line.family]]
        _refuse_unfinished(losers)

        for family, winner in winners.items():
            rivals = [line.series for line in self.lines if line.family == family]
            self.at_an_edge += [f"{key} of {family.name}" for key in _keys_at_an_edge(winner.series, rivals)]
        # A family without a winner keeps all its lines, since any one alone would pass for the best.
        self.undecided = [line.label for line in self.lines if line.family not in winners]
        self.lines = [line for line in self.lines if line not in losers]
        self.ranked = [line for line in self.ranked if line not in losers]


def _refuse_unfinished(losers: Sequence[Line]) -> None:
    for line in losers:
        if line.is_unfinished and not line.has_lost_a_seed:
            raise BadInput(
                f"{line.series.name} is unfinished, and may yet be the best. Finish the sweep, leave out "
                f"{option('--tuned')}, or compare at a simulated time that all have reached, with {option('--at')}."
            )


def _seeds_by_family(lines: Sequence[Line]) -> dict[Family, set[frozenset[int]]]:
    """Return the different sets of seeds among each family's lines that may be chosen."""
    found = defaultdict(set)
    for line in lines:
        if not line.has_lost_a_seed:
            found[line.family].add(line.seeds)
    return found


def _first_criterion_measured(series: Sequence[Series]) -> Criterion:
    runs = [run for one in series for run in one.runs]
    for criterion in CRITERIA:
        if any(run.has(criterion.column) for run in runs):
            return criterion
    return CRITERIA[-1]


def _lines_of(series: Series, score_name: str, needs_every_seed: bool) -> list[Line]:
    """Return a line for each model that has that score. A series without it gets one empty line."""
    criteria = [criterion for criterion in CRITERIA if criterion.name == score_name]
    measured = [criterion for criterion in criteria if any(run.has(criterion.column) for run in series.runs)]
    header = series.runs[0].header
    if stored_run_has(Trait.NO_GLOBAL_MODEL, header.config, header.launches[-1].get("algorithm_traits", ())):
        measured = measured[-1:]  # it is judged by its personal models
    return [Line.of(series, criterion, needs_every_seed) for criterion in measured or criteria[:1]]


def _keys_at_an_edge(winner: Series, rivals: Sequence[Series]) -> list[str]:
    keys = []
    for key, value in winner.settings.items():
        tried = {rival.settings[key] for rival in rivals if type(rival.settings.get(key)) in (int, float)}
        if len(tried) > 1 and value in (min(tried), max(tried)):
            keys.append(key)
    return keys
