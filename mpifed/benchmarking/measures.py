"""The four measures of a method, and how each is worded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mpifed.benchmarking.standings import Standing
from mpifed.benchmarking.task import Rules
from mpifed.reporting.rounding import Values, bytes_and_spread, cost_and_spread, percent_and_spread


@dataclass(frozen=True)
class Measure:
    """One column of the results."""

    name: str
    heading: str
    wording: Callable[[Values], str]

    def cell(self, standing: Standing) -> str:
        """Word the mean and the spread over the seeds, or why there is none."""
        values = standing.values(self.name)
        return self.wording(values) if values else why_missing(standing)


def measures_of(rules: Rules) -> dict[str, Measure]:
    to_target = f"to {100 * rules.target:.10g}%"
    measures = [
        Measure("accuracy", f"accuracy at {rules.seconds:.10g} s", percent_and_spread),
        Measure("time", f"time {to_target}", partial(cost_and_spread, unit=" s")),
        Measure("bytes", f"bytes {to_target}", bytes_and_spread),
        Measure("energy", f"energy {to_target}", partial(cost_and_spread, unit=" J")),
    ]
    return {measure.name: measure for measure in measures}


def why_missing(standing: Standing) -> str:
    seeds = len(standing.runs)
    reached = standing.runs["time"].count()
    if not seeds:
        return "diverged"
    if reached == seeds:
        return "not measured"
    return f"{reached} of {seeds} got there" if reached else "not reached"
