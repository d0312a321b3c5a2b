"""The columns of a report's table: where each takes its values from, and how it words them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpifed.errors import BadInput
from mpifed.front_end import option
from mpifed.reporting.comparison import Comparison
from mpifed.reporting.line import Line
from mpifed.reporting.rounding import (
    Values,
    bytes_and_spread,
    cost_and_spread,
    largest_rounded_up,
    mean_and_spread,
    percent_and_spread,
    rounded_mean,
)
from mpifed.reporting.target import Target

Wording = Callable[[Values], str]
LEADING_COLUMNS = ("series", "seeds")
"""Every table has these. The second says which runs its means leave out."""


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


_SCORED_AT = TableColumn("scored at", lambda line: line.finals("sim_time"), partial(cost_and_spread, unit=" s"))


def score_wording(comparison: Comparison) -> Wording:
    """Return how the comparison's own score is worded."""
    return percent_and_spread if comparison.is_accuracy else mean_and_spread


def table_columns(comparison: Comparison, chosen: Sequence[str] | None = None) -> list[TableColumn]:
    """Return the columns that follow a line's name and its count of seeds: the chosen ones, or else the usual ones."""
    usual = _usual_columns(comparison)
    if chosen is None:
        return usual
    on_offer: dict[str, TableColumn] = {}
    for column in usual + _with_values(_further_columns(comparison), comparison):
        on_offer.setdefault(_key(column.name, comparison), column)

    keys = dict.fromkeys(_key(name, comparison) for name in chosen if name not in LEADING_COLUMNS)
    for key in keys:
        if key not in on_offer:
            raise BadInput(
                f"{option('--columns')} names {key!r}, which this report does not have. "
                f"Choose from {', '.join(on_offer)}. Those to a target need {option('--target')}."
            )
    return [on_offer[key] for key in keys]


def _key(heading: str, comparison: Comparison) -> str:
    """Return what chooses a column: `accuracy` for "final accuracy" and for "accuracy at 900 s" alike."""
    words = heading.replace("_", " ").removeprefix("final ")
    if comparison.at is not None:
        words = words.removesuffix(_final("", comparison))
    return words.replace(" ", "_")


def _final(score: str, comparison: Comparison) -> str:
    """Return the heading of a score at the last evaluation."""
    return f"final {score}" if comparison.at is None else f"{score} at {comparison.at:.10g} s"


def _with_values(columns: Sequence[TableColumn], comparison: Comparison) -> list[TableColumn]:
    return [column for column in columns if any(column.values(line) for line in comparison.lines)]


def _usual_columns(comparison: Comparison) -> list[TableColumn]:
    score = comparison.score_name
    wording = score_wording(comparison)
    columns = [TableColumn(_final(score, comparison), lambda line: line.finals(line.criterion.column), wording)]
    if comparison.at is not None:
        columns.append(_SCORED_AT)
    if any(line.judges for line in comparison.counted_lines):
        columns.append(TableColumn(f"best {score}", lambda line: line.at_best_round(line.criterion.column), wording))
    columns += _with_values(_optional_columns(comparison), comparison)
    columns.append(TableColumn("weight_gap", _weight_gaps, lambda values: f"{np.mean(values):.3f}"))
    if comparison.target is not None:
        columns += _target_columns(comparison.target, comparison)
    return columns


def _further_columns(comparison: Comparison) -> list[TableColumn]:
    """Return the columns that are shown only if they are chosen."""
    loss = _final(comparison.score_name.replace("accuracy", "loss"), comparison)
    return [
        TableColumn(loss, lambda line: line.finals(line.criterion.column_of("loss")), mean_and_spread),
        TableColumn("rounds", lambda line: line.finals("round"), cost_and_spread),
        _SCORED_AT,
        TableColumn("bytes", _traffic, bytes_and_spread),
    ]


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
        TableColumn(
            _final("perplexity", comparison), _finals("test_perplexity", "personal_perplexity"), mean_and_spread
        ),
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


def _target_columns(target: Target, comparison: Comparison) -> list[TableColumn]:
    def spent(cost: str) -> Callable[[Line], Values]:
        def values(line: Line) -> Values:
            known = [getattr(costs, cost) for costs in line.costs_to_target(target)]
            known = [value for value in known if not math.isnan(value)]
            # A mean over only the seeds that got there would flatter the series.
            return known if len(known) == len(line.series.runs) else []

        return values

    def why_not(line: Line) -> str:
        runs = line.series.runs
        reached = len(line.costs_to_target(target))
        if reached == len(runs) or not line.measures(target):
            return "not measured"
        if reached:
            return f"only {reached} of {len(runs)} got there"
        if comparison.at is not None:
            return "not by then"
        may_go_on = any(run.header.status in ("running", "stopped") for run in runs)
        return "not yet" if may_go_on else "never"

    columns = [
        TableColumn("rounds to target", spent("rounds"), cost_and_spread, why_not),
        TableColumn("time to target", spent("seconds"), partial(cost_and_spread, unit=" s"), why_not),
        TableColumn("bytes to target", spent("traffic"), bytes_and_spread, why_not),
    ]
    if any(run.has("joules") for line in comparison.lines for run in line.series.runs):
        columns.append(TableColumn("energy to target", spent("joules"), partial(cost_and_spread, unit=" J"), why_not))
    return columns


def _finals(global_column: str, personal_column: str | None) -> Callable[[Line], Values]:
    """Return a function that gives the final values of the column for a line's own model."""

    def values(line: Line) -> Values:
        column = personal_column if line.criterion.is_personal else global_column
        return line.finals(column) if column else []

    return values


def _best_perplexity(line: Line) -> Values:
    return line.at_best_round("personal_perplexity" if line.criterion.is_personal else "test_perplexity")


def _traffic(line: Line) -> Values:
    return [float(run.traffic[line.last_evaluated(run)]) for run in line.runs]


def _worst_tenth(line: Line) -> Values:
    scores = [run.worst_tenth.get(line.criterion.column, math.nan) for run in line.runs]
    return [score for score in scores if not math.isnan(score)]


def _weight_gaps(line: Line) -> Values:
    return [run.weight_gap for run in line.runs if math.isfinite(run.weight_gap)]
