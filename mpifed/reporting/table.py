"""The comparison as a table of means and spreads over seeds, with the notes that go under it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from mpifed.errors import abridged, in_bytes
from mpifed.reporting.comparison import Comparison, Line

Values = Sequence[float]


@dataclass(frozen=True)
class _Column:
    name: str
    values: Callable[[Line], Values]
    """One for each of the line's runs that has one."""
    worded: Callable[[Values], str]
    when_empty: Callable[[Line], str] = lambda line: "-"
    summary: str = "mean"
    """The method of pandas that makes one number of the values."""


def rounded(value: float) -> str:
    """To three significant digits, but never coarser than to a whole number."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3g}"
    text = f"{value:,.{_decimals(value, 3)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


class Table:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self._has_best = any(line.judges for line in comparison.lines if line.runs)
        self._columns = list(self._all_columns())

    def header(self) -> list[str]:
        return ["series", "seeds", *(column.name for column in self._columns)]

    def cells(self) -> list[list[str]]:
        starred = self.comparison.starred()
        return [self._cells(line, line in starred) for line in self.comparison.lines]

    def frame(self) -> pd.DataFrame:
        """Unrounded, with accuracies as fractions."""
        rows = []
        for line in self.comparison.lines:
            row: dict[str, object] = {"series": line.label, "seeds": len(line.runs)}
            for column in self._columns:
                values = pd.Series(column.values(line), dtype=float)
                row |= {
                    column.name: values.agg(column.summary, skipna=False),
                    f"{column.name} sd": values.std(skipna=False),
                }
            if (target := self.comparison.target) is not None:
                row["seeds at target"] = len(line.to_target(target))
            statuses = Counter(run.header.status for run in line.series.runs)
            rows.append(
                row | {"diverged": statuses["diverged"], "unfinished": statuses["stopped"] + statuses["running"]}
            )
        return pd.DataFrame(rows)

    def notes(self) -> list[str]:
        comparison, counted = self.comparison, [line for line in self.comparison.lines if line.runs]
        notes = ["Values are the mean ± standard deviation over seeds. Diverged runs are left out of them."]
        unfinished = [
            line.last_evaluated(run) for line in counted for run in line.runs if run.header.status != "finished"
        ]
        if unfinished:
            notes.append(
                f"An unfinished run's final value is its latest evaluation, as early as round {min(unfinished)}."
            )
        notes += self._on_choices(counted)
        if any(column.name == "imagined epsilon" for column in self._columns):
            notes.append("The imagined epsilon is that of a larger run with privacy.noise_cohort, not of this one.")
        if any(column.name == "worst tenth" for column in self._columns):
            notes.append("The worst tenth is the mean over that share of the clients.")
        notes.append(
            "Metrics are of the last evaluation. weight_gap is the share of the weight that went to other clients "
            "than it should."
        )
        if comparison.target is not None:
            target = (_percent if comparison.is_accuracy else _number)([comparison.target])
            notes.append(f"The target is {target}. Time is simulated, and bytes go both ways.")
            notes.append("A series has a mean to the target only if every seed got there, diverged ones too.")
        return notes

    def _on_choices(self, counted: Sequence[Line]) -> Iterator[str]:
        comparison = self.comparison
        source = "validation samples" if any(line.validated for line in counted) else f"the {comparison.kind}"
        if self._has_best:
            yield f"The best round was chosen on {source}."
            if any(line.judges[0].endswith("perplexity") for line in counted if line.judges):
                yield "A language model is judged by its perplexity."
        if not comparison.can_choose:
            yield "Nothing is chosen where there are no validation samples. See partition.validation_fraction."
        if comparison.is_tuned:
            yield f"Each case or algorithm has the settings whose best round did best on {source}."
            if edges := dict.fromkeys(comparison.at_an_edge):
                yield f"These are at an edge of their grid, so a wider one may do better: {abridged(edges)}."
        elif len(comparison.lines) > 1 and (best := comparison.best_of_each_family()):
            yield f"Best settings, chosen on {source}: {best[0].label}."
            if comparison.starred():
                yield "* marks the best settings of each case or algorithm, chosen likewise."

    def _all_columns(self) -> Iterator[_Column]:
        comparison, kind = self.comparison, self.comparison.kind
        worded, runs = (
            _percent if comparison.is_accuracy else _number,
            [run for line in comparison.lines for run in line.runs],
        )
        yield _Column(f"final {kind}", lambda line: line.finals(line.measure.column), worded)
        if self._has_best:
            yield _Column(f"best {kind}", lambda line: line.at_best_round(line.measure.column), worded)
        metrics = {name.removeprefix("personal_") for run in runs for name in run.rounds}
        optional = [
            _Column("final perplexity", partial(_finals, "test_perplexity", "personal_perplexity"), _number),
            _Column("best perplexity", _best_perplexity, _number),
            _Column("worst tenth", _worst_tenth, worded),
            _Column(f"unseen {kind}", partial(_finals, f"unseen_{kind}", ""), worded),
            *(
                _Column(name.replace("_", " ", 1), partial(_finals, name, f"personal_{name}"), _number)
                for name in sorted(metrics)
                if name.startswith("metric_")
            ),
            _Column("epsilon", partial(_finals, "epsilon", "epsilon"), _epsilon, summary="max"),
            _Column(
                "imagined epsilon", partial(_finals, "imagined_epsilon", "imagined_epsilon"), _epsilon, summary="max"
            ),
            _Column("energy", partial(_finals, "joules", "joules"), partial(_mean, unit=" J")),
        ]
        yield from (column for column in optional if any(column.values(line) for line in comparison.lines))
        yield _Column("weight_gap", _weight_gaps, lambda values: f"{np.mean(values):.3f}")
        if (target := comparison.target) is not None:
            yield _Column("rounds to target", partial(_to_target, target, 0), _mean, partial(_short_of_target, target))
            yield _Column("time to target", partial(_to_target, target, 1), partial(_mean, unit=" s"))
            yield _Column(
                "bytes to target", partial(_to_target, target, 2), lambda values: in_bytes(float(np.mean(values)))
            )

    def _cells(self, line: Line, is_starred: bool) -> list[str]:
        statuses = Counter(run.header.status for run in line.series.runs if run.header.status != "finished")
        seeds = str(len(line.runs)) + "".join(f" ({count} {status})" for status, count in statuses.items())
        cells = [line.label + " *" * is_starred, seeds]
        for column in self._columns:
            cells.append(column.worded(values) if (values := column.values(line)) else column.when_empty(line))
        return cells


def _best_perplexity(line: Line) -> Values:
    return line.at_best_round("personal_perplexity" if line.measure.model == "personal" else "test_perplexity")


def _finals(of_the_global_model: str, of_personal_ones: str, line: Line) -> Values:
    return line.finals(of_personal_ones if line.measure.model == "personal" else of_the_global_model)


def _worst_tenth(line: Line) -> Values:
    return [value for run in line.runs if not math.isnan(value := run.worst_tenth.get(line.measure.column, math.nan))]


def _weight_gaps(line: Line) -> Values:
    return [run.weight_gap for run in line.runs if math.isfinite(run.weight_gap)]


def _to_target(target: float, cost: int, line: Line) -> Values:
    """A mean over only the seeds that got there would flatter the series."""
    reached = line.to_target(target)
    return [costs[cost] for costs in reached] if len(reached) == len(line.series.runs) else []


def _short_of_target(target: float, line: Line) -> str:
    reached = len(line.to_target(target))
    if reached:
        return f"only {reached} of {len(line.series.runs)} got there"
    return "not yet" if any(run.header.status in ("running", "stopped") for run in line.series.runs) else "never"


def _percent(values: Values) -> str:
    return f"{100 * np.mean(values):.2f}%" + (f" ± {100 * np.std(values, ddof=1):.2f}" if len(values) > 1 else "")


def _number(values: Values) -> str:
    """The spread has as many decimals as the mean."""
    mean = float(np.mean(values))
    size = max(abs(mean), 10 * float(np.std(values)))
    form = f".{_decimals(size, 4)}f" if 1e-3 <= size < 1e6 else ".3g"
    return f"{mean:{form}}" + (f" ± {np.std(values, ddof=1):{form}}" if len(values) > 1 else "")


def _mean(values: Values, unit: str = "") -> str:
    return rounded(float(np.mean(values))) + unit


def _epsilon(values: Values) -> str:
    """The largest, rounded up, so that it never claims more than was earned."""
    return f"{math.ceil(100 * max(values)) / 100:.2f}"


def _decimals(value: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(abs(value))), 0)
