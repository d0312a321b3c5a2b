"""A comparison as a table of means and spreads over seeds, with the notes that go under it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from mpifed.errors import abridged
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.line import Line
from mpifed.reporting.table_columns import LEADING_COLUMNS, table_columns


class ResultsTable:
    """Has a row for each line of the comparison, as text or as numbers."""

    name_columns = 1

    def __init__(self, comparison: Comparison, columns: Sequence[str] | None = None) -> None:
        self.comparison = comparison
        self._columns = table_columns(comparison, columns)

    def header(self) -> list[str]:
        return [*LEADING_COLUMNS, *(column.name for column in self._columns)]

    def cells(self) -> list[list[str]]:
        """Return the rows as a person reads them."""
        starred = self.comparison.starred()
        rows = []
        for line in self.comparison.lines:
            label = f"{line.label} *" if line in starred else line.label
            rows.append([label, _seeds(line), *(column.cell(line) for column in self._columns)])
        return rows

    def frame(self) -> pd.DataFrame:
        """Return the rows unrounded, with accuracies as fractions."""
        return pd.DataFrame([self._numbers(line) for line in self.comparison.lines])

    def notes(self) -> list[str]:
        """Return the sentences that a reader needs so as not to misread the table."""
        return [*self._notes_on_runs(), *self._notes_on_time(), *self._notes_on_choices(), *self._notes_on_columns()]

    def _numbers(self, line: Line) -> dict[str, object]:
        row: dict[str, object] = {"series": line.label, "seeds": len(line.runs)}
        for column in self._columns:
            values = pd.Series(column.values(line), dtype=float)
            row[column.name] = values.agg(column.summary, skipna=False)
            row[f"{column.name} sd"] = values.std(skipna=False)
        if target := self.comparison.target:
            row["seeds at target"] = len(line.costs_to_target(target))
            row["target"] = target.worded(self.comparison.criterion.samples)
        if self.comparison.at is not None:
            row["at"] = self.comparison.at
            row["ended earlier"] = _ended_earlier(line)
        statuses = Counter(run.header.status for run in line.series.runs)
        row["diverged"] = statuses["diverged"]
        row["unfinished"] = statuses["stopped"] + statuses["running"]
        return row

    def _notes_on_runs(self) -> Iterator[str]:
        yield "Values are the mean ± standard deviation over seeds. Diverged runs are left out of them."
        last_rounds = [
            line.last_evaluated(run)
            for line in self.comparison.lines
            for run in line.runs
            if run.header.status != "finished"
        ]
        if last_rounds:
            yield f"An unfinished run's final value is its latest evaluation, as early as round {min(last_rounds)}."

    def _notes_on_time(self) -> Iterator[str]:
        comparison = self.comparison
        if comparison.at is None:
            return
        yield f"Only rounds that ended within {comparison.at:.10g} simulated seconds count, in every column and choice."
        times = [time for line in comparison.lines for time in line.finals("sim_time")]
        if times:
            yield f"A run's score is that of its last evaluation until then, which is as early as {min(times):.6g} s."
        if comparison.too_short:
            names = abridged(series.name for series in comparison.too_short)
            yield f"These have a seed that ended earlier, so they have no mean and cannot be the best: {names}."

    def _notes_on_choices(self) -> Iterator[str]:
        comparison = self.comparison
        lines = comparison.counted_lines
        source = "validation samples" if any(line.is_validated for line in lines) else f"the {comparison.score_name}"
        if any(line.judges for line in lines):
            yield f"The best round was chosen on {source}."
        if any(line.is_judged_by_perplexity for line in lines):
            yield "A language model is judged by its perplexity."
        if not comparison.can_choose:
            yield "Nothing is chosen where there are no validation samples. See partition.validation_fraction."
        elif comparison.with_unequal_seeds:
            yield (
                f"The settings of {abridged(comparison.with_unequal_seeds)} have different seeds. "
                "They are ranked on the seeds that all of them have, or on their own if there is none."
            )

        if comparison.is_tuned:
            yield f"Each case or algorithm has the settings whose best round did best on {source}."
            if comparison.undecided:
                yield (
                    "None of these can be chosen, for lack of a seed or of a finished round, so all are shown: "
                    f"{abridged(comparison.undecided)}."
                )
            edges = dict.fromkeys(comparison.at_an_edge)
            if edges:
                yield f"These are at an edge of their grid, so a wider one may do better: {abridged(edges)}."
            return
        best = comparison.best_of_each_family()
        if best and len(comparison.lines) > 1 and comparison.has_one_problem:
            yield f"Best settings, chosen on {source}: {best[0].label}."
        if comparison.starred():
            yield "* marks the best settings of each case or algorithm, chosen likewise."

    def _notes_on_columns(self) -> Iterator[str]:
        if "imagined epsilon" in self.header():
            yield "The imagined epsilon is that of a larger run with privacy.noise_cohort, not of this one."
        if "worst tenth" in self.header():
            yield "The worst tenth is the mean over that share of the clients."
        yield (
            "Metrics are of the last evaluation. weight_gap is the share of the weight that went to other clients "
            "than it should."
        )
        if target := self.comparison.target:
            worded = target.worded(self.comparison.criterion.samples)
            yield f"The target is: {worded}. Time is simulated, and bytes go both ways."
            yield "A series has a mean to the target only if every seed got there, diverged ones too."


def _seeds(line: Line) -> str:
    """Word the count of runs, as in "2 (1 diverged)"."""
    statuses = Counter(run.header.status for run in line.series.runs if run.header.status != "finished")
    seeds = str(len(line.runs)) + "".join(f" ({count} {status})" for status, count in statuses.items())
    if too_short := _ended_earlier(line):
        return f"{seeds} ({too_short} of {len(line.series.runs)} ended earlier)"
    return seeds


def _ended_earlier(line: Line) -> int:
    return sum(run.ends_too_early for run in line.series.runs)
