"""The columns of a report's table: where each takes its values from, and how it words them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpifed.reporting.comparison import Comparison
from mpifed.reporting.line import Line
from mpifed.reporting.rounding import (
    Values,
    largest_rounded_up,
    mean_and_spread,
    mean_in_bytes,
    percent_and_spread,
    rounded_mean,
)

Wording = Callable[[Values], str]


@dataclass(frozen=True)
class TableColumn:
    """One column of means over seeds."""

    name: str
    values: Callable[[Line], Values]
    """Gives a value for each of the line's runs that has one."""
    wording: Wording
    when_empty: Callable[[Line], str] = lambda line: "-"
    summary: str = "mean"
    """The method of pandas that makes one number of the values."""

    def cell(self, line: Line) -> str:
        values = self.values(line)
        return self.wording(values) if values else self.when_empty(line)


def score_wording(comparison: Comparison) -> Wording:
    """Return how the comparison's own score is worded."""
    return percent_and_spread if comparison.is_accuracy else mean_and_spread


def table_columns(comparison: Comparison) -> list[TableColumn]:
    """Return the columns that follow a line's name and its count of seeds."""
    score = comparison.score_name
    wording = score_wording(comparison)
    columns = [TableColumn(f"final {score}", lambda line: line.finals(line.criterion.column), wording)]
    if any(line.judges for line in comparison.counted_lines):
        columns.append(TableColumn(f"best {score}", lambda line: line.at_best_round(line.criterion.column), wording))
    for column in _optional_columns(comparison):
        if any(column.values(line) for line in comparison.lines):
            columns.append(column)
    columns.append(TableColumn("weight_gap", _weight_gaps, lambda values: f"{np.mean(values):.3f}"))
    if comparison.target is not None:
        columns += _target_columns(comparison.target)
    return columns


def _optional_columns(comparison: Comparison) -> list[TableColumn]:
    """Return the columns that are shown only if some line has a value."""
    score = comparison.score_name
    wording = score_wording(comparison)
    measured = {name.removeprefix("personal_") for line in comparison.lines for run in line.runs for name in run.rounds}
    users_metrics = [
        TableColumn(name.replace("_", " ", 1), _finals(name, f"personal_{name}"), mean_and_spread)
        for name in sorted(measured)
        if name.startswith("metric_")
    ]
    return [
        TableColumn("final perplexity", _finals("test_perplexity", "personal_perplexity"), mean_and_spread),
        TableColumn("best perplexity", _best_perplexity, mean_and_spread),
        TableColumn("worst tenth", _worst_tenth, wording),
        TableColumn(f"unseen {score}", _finals(f"unseen_{score}", None), wording),
        *users_metrics,
        TableColumn("epsilon", lambda line: line.finals("epsilon"), largest_rounded_up, summary="max"),
        TableColumn(
            "imagined epsilon", lambda line: line.finals("imagined_epsilon"), largest_rounded_up, summary="max"
        ),
        TableColumn("energy", lambda line: line.finals("joules"), partial(rounded_mean, unit=" J")),
    ]


def _target_columns(target: float) -> list[TableColumn]:
    def spent(cost: str) -> Callable[[Line], Values]:
        def values(line: Line) -> Values:
            reached = line.costs_to_target(target)
            # A mean over only the seeds that got there would flatter the series.
            return [getattr(costs, cost) for costs in reached] if len(reached) == len(line.series.runs) else []

        return values

    def why_not(line: Line) -> str:
        reached = len(line.costs_to_target(target))
        if reached:
            return f"only {reached} of {len(line.series.runs)} got there"
        may_go_on = any(run.header.status in ("running", "stopped") for run in line.series.runs)
        return "not yet" if may_go_on else "never"

    return [
        TableColumn("rounds to target", spent("rounds"), rounded_mean, when_empty=why_not),
        TableColumn("time to target", spent("seconds"), partial(rounded_mean, unit=" s")),
        TableColumn("bytes to target", spent("traffic"), mean_in_bytes),
    ]


def _finals(global_column: str, personal_column: str | None) -> Callable[[Line], Values]:
    """Return a function that gives the final values of the column for a line's own model."""

    def values(line: Line) -> Values:
        column = personal_column if line.criterion.is_personal else global_column
        return line.finals(column) if column else []

    return values


def _best_perplexity(line: Line) -> Values:
    return line.at_best_round("personal_perplexity" if line.criterion.is_personal else "test_perplexity")


def _worst_tenth(line: Line) -> Values:
    scores = [run.worst_tenth.get(line.criterion.column, math.nan) for run in line.runs]
    return [score for score in scores if not math.isnan(score)]


def _weight_gaps(line: Line) -> Values:
    return [run.weight_gap for run in line.runs if math.isfinite(run.weight_gap)]
